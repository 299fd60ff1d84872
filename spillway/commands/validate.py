"""`spillway validate`"""

from datetime import date
from pathlib import Path
from typing import Any

import click
from pydantic import BaseModel

from fleet.config.pools import Pool
from spillway import config_file, terminal


@click.command("validate")
@click.argument("file", required=False, type=click.Path(path_type=Path, readable=False))
@config_file.option
@terminal.json_option
def command(file: Path | None, path: Path, as_json: bool) -> None:
    """Check a configuration file, offline.

    With --json, a valid file is printed as it was understood: defaults filled in, durations in seconds,
    CPU in millicores and sizes in bytes.

    Exits with 0 if it is valid and 2 if not.
    """
    path = file or path
    try:
        config = config_file.load(path)
    except config_file.BadConfig as error:
        if not as_json:
            raise
        faults = [{"line": f.line, "key": f.key, "message": f.message} for f in error.faults]
        terminal.print_json({"valid": False, "faults": faults})
        raise click.exceptions.Exit(error.exit_code) from None
    if as_json:
        terminal.print_json({"valid": True, "faults": [], "config": _plain(config)})
        return
    pools = terminal.counted(len(config.pools), "pool")
    terminal.say(terminal.good("✓"), f" {path} is valid: {pools} in project {config.project}.")
    terminal.say()
    terminal.table(("pool", "kind", "nodes", "made of"), [_row(pool) for pool in config.pools])


def _row(pool: Pool) -> tuple[str, ...]:
    parts = [mig.id for mig in pool.migs] or [f"{key}={value}" for key, value in pool.selector.items()]
    return pool.name, pool.kind, f"{pool.min} to {pool.max}" if pool.elastic else "", terminal.some(parts)


def _plain(value: Any) -> Any:
    """Unlike pydantic's dump, this keeps the field names of tuples."""
    if isinstance(value, BaseModel):
        fields = type(value).model_fields.items()
        return _plain({field.alias or name: getattr(value, name) for name, field in fields})
    if hasattr(value, "_asdict"):
        return _plain(value._asdict())
    if isinstance(value, dict):
        return {key: _plain(inner) for key, inner in value.items() if inner is not None}
    if isinstance(value, tuple):
        return [_plain(inner) for inner in value]
    return str(value) if isinstance(value, Path | date) else value
