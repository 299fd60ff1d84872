"""`spillway serve`"""

from pathlib import Path

import click

from spillway import config_file


@click.command("serve")
@config_file.option
@click.option(
    "--dry-run", is_flag=True, help="Change nothing in GCE or the cluster, and show what would be done."
)
@click.option(
    "--log-level",
    type=click.Choice(["debug", "info", "warning", "error"]),
    default="info",
    show_default=True,
    envvar="SPILLWAY_LOG_LEVEL",
    show_envvar=True,
)
@click.option(
    "--log-format",
    type=click.Choice(["auto", "json", "text"]),
    default="auto",
    envvar="SPILLWAY_LOG_FORMAT",
    show_envvar=True,
    help="By default, text on a terminal and JSON elsewhere.",
)
def command(path: Path, dry_run: bool, log_level: str, log_format: str) -> None:
    """Serve the provider and the expander, and steer the cluster if one is configured.

    Edits of the file are taken up within two seconds. SIGTERM finishes the writes already accepted.

    Exits with 0 after a signal, 2 if the configuration is wrong, and 1 if it cannot run.
    """
    from spillway.reload import Reloader

    reloader = Reloader(path)  # Before the slow imports, so that a bad file is refused at once.

    import asyncio

    from spillway import logs, service

    logs.configure(log_level, log_format)
    asyncio.run(service.run(reloader, dry_run))
