"""`spillway report`"""

import math
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

import click

from spillway import prometheus_options, terminal

if TYPE_CHECKING:
    from controllers.prometheus import Prometheus

MOST_DAYS = 366


def _days(_: click.Context, __: click.Parameter, days: float) -> float:
    if not (math.isfinite(days) and 60 / 86_400 <= days <= MOST_DAYS):
        raise click.BadParameter(f"give from a minute's worth to {MOST_DAYS}")
    return days


def _moment(_: click.Context, __: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    try:
        moment = datetime.fromisoformat(text.strip().upper().removesuffix("UTC").strip())
        at = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError):
        raise click.BadParameter("write it like 2030-01-31 or 2030-01-31T18:00Z") from None
    if not MOST_DAYS * 86_400 < at < time.time() - 1:
        raise click.BadParameter("it must be in the past, and after 1971")
    return at


@click.command("report")
@prometheus_options.options(required=True)
@prometheus_options.match_option
@click.option("--days", default=7.0, callback=_days, help="The length of each period.  [default: 7]")
@click.option(
    "--since",
    metavar="TIME",
    callback=_moment,
    help="When Spillway went live, in UTC unless it has a zone. By default, its metrics say.",
)
@click.option(
    "--before",
    "source",
    type=click.Choice(["dry-run", "kube-state-metrics"]),
    help="What to measure the earlier days by. By default, a dry run if it lasted a day.",
)
@click.option(
    "-c",
    "--config",
    "path",
    type=click.Path(path_type=Path, readable=False),
    envvar="SPILLWAY_CONFIG",
    show_envvar=True,
    help="Price the nodes of kube-state-metrics by this file's pools and prices.",
)
@terminal.json_option
def command(
    prometheus: "Prometheus",
    match: dict[str, str],
    days: float,
    since: float | None,
    source: str | None,
    path: Path | None,
    as_json: bool,
) -> None:
    """Set the bill and the waste of the last days beside those of the days before Spillway went live.

    It only reads Prometheus. The saving is an estimate, and no figure is an invoice.

    Exits with 1 if Prometheus does not answer or has no figures, and 2 if an option is wrong.
    """
    import msgspec

    from spillway import config_file
    from spillway.savings import comparison, text

    config = config_file.load(path) if path else None
    with terminal.progress("Reading") as progress:
        question = comparison.Question(prometheus, match, config, progress)
        found = question.compare(math.floor(time.time()), days * 24, since, source)
    if as_json:
        terminal.print_json(msgspec.to_builtins(found))
    else:
        text.show(found)
