"""`spillway pause`"""

import math
import time
from pathlib import Path

import click

from fleet.config.fields import MAX_DURATION
from fleet.core import quantity
from fleet.core.moments import show_time
from spillway import operate, terminal


def _duration(ctx: click.Context, param: click.Parameter, text: str) -> float:
    try:
        if not 0 < (seconds := quantity.seconds(text)) <= MAX_DURATION:
            raise ValueError("give more than zero and at most a year; `spillway resume` ends a pause")
    except ValueError as error:
        raise click.BadParameter(terminal.harmless(str(error))) from None
    return seconds


@click.command("pause")
@click.option("--for", "span", required=True, metavar="DURATION", callback=_duration, help="Such as 4h.")
@operate.options
def command(span: float, path: Path, kubeconfig: str | None, context: str | None) -> None:
    """Stop moving pods for a while. Growth goes on, and so does the removal of empty and dead nodes.

    The pause is kept in the cluster, and replaces any earlier one. Exits with 1 if it cannot be written.
    """
    from controllers import pause

    with operate.cluster(path, kubeconfig, context) as kube:
        before, until = pause.read(kube), math.ceil(time.time() + span)
        pause.write(kube, until)
    sooner = ", which is sooner than the last pause would have ended" * (before > until)
    operate.done(kube, f"Moves are paused until {show_time(until)}{sooner}. `spillway resume` ends that.")
