"""`spillway resume`"""

import time
from pathlib import Path

import click

from spillway import operate


@click.command("resume")
@operate.options
def command(path: Path, kubeconfig: str | None, context: str | None) -> None:
    """End a pause. The configuration's freezes still apply.

    Exits with 1 if the cluster cannot be written to.
    """
    from controllers import pause

    with operate.cluster(path, kubeconfig, context) as kube:
        paused = pause.read(kube) > time.time()
        pause.write(kube, None)
    operate.done(kube, "The pause is over." if paused else "Moves were not paused.")
