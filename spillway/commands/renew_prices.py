"""`spillway renew-prices`"""

import time
from contextlib import suppress
from pathlib import Path

import click
import yaml

from fleet.catalog import price_table
from fleet.catalog.price_table import Key, Rate
from spillway import public_prices
from spillway.terminal import counted, say

MOST_BYTES = 32 << 20
MOST_LEVELS = 20


@click.command("renew-prices")
@click.option(
    "--from",
    "public",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Read this pricing.yml of google-cloud-pricing-cost-calculator, in place of the Catalog.",
)
@click.option("--endpoint", help="Ask this URL in place of Google, with no credentials.")
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    default=price_table.FILE,
    help="Write here, and leave the built-in table as it is.",
)
def command(public: Path | None, endpoint: str | None, output: Path) -> None:
    """Renew the built-in price table from the Cloud Billing Catalog.

    A rate that the source lacks, or has an older or unbelievable value for, keeps its value and its date.

    Exits with 1, and writes nothing, if the source cannot be read or lacks a fifth of the rates.
    """
    if public and endpoint is not None:
        raise click.UsageError("give --from or --endpoint, not both")
    if endpoint is not None and not endpoint.startswith(("http://", "https://")):
        raise click.BadParameter("write it like http://127.0.0.1:8080", param_hint="--endpoint")
    old = price_table.built_in()
    try:
        fresh = _from_file(public) if public else _from_catalog(endpoint)
        new = old.renewed(fresh)
    except (ValueError, OSError) as error:
        raise click.ClickException(f"cannot use {public or 'the Cloud Billing Catalog'}: {error}") from None
    partial = output.with_name(f".{output.name}.new")
    try:
        partial.write_text(new.as_csv())
        partial.replace(output)
    except OSError as error:
        with suppress(OSError):
            partial.unlink()
        raise click.ClickException(
            f"cannot write {output} ({error.strerror}); name another with -o"
        ) from None
    renewed = [key for key, rate in new.rates.items() if rate is fresh.get(key)]
    regions = counted(len({key.region for key in renewed}), "region")
    kept = len(new.rates) - len(renewed)
    say(f"Wrote {output}: {counted(len(renewed), 'rate')} renewed in {regions}, and {kept:,} kept.")


def _from_catalog(endpoint: str | None) -> dict[Key, Rate]:
    from provider import billing

    return billing.read_rates(endpoint, time.time())


def _from_file(path: Path) -> dict[Key, Rate]:
    with path.open("rb") as file:
        text = file.read(MOST_BYTES + 1)
    if len(text) > MOST_BYTES:
        raise ValueError(f"it is larger than {MOST_BYTES >> 20} MiB")
    loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
    try:
        # Loading recurses in C, and an alias can stand for any amount, so both are ruled out first.
        depth = 0
        for event in yaml.parse(text, loader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MOST_LEVELS or isinstance(event, yaml.AliasEvent):
                raise ValueError(
                    f"it has aliases or more than {MOST_LEVELS} levels, which pricing.yml has not"
                )
        return public_prices.rates_in(yaml.load(text, loader))
    except yaml.YAMLError as error:
        raise ValueError(f"it is not YAML: {' '.join(str(error).split())[:200]}") from None
