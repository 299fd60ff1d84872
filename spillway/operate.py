"""How `pause`, `resume` and `replace` reach the cluster. They need no running Spillway."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click
from click.core import ParameterSource

from fleet.config.servers import Kubernetes
from spillway import config_file, connect, terminal
from spillway.remote import F

if TYPE_CHECKING:
    from controllers.kube import Kube


def options(command: F) -> F:
    text = "The cluster. By default the configuration's, else the pod's own, else kubectl's."
    return config_file.option(click.option("--kubeconfig", type=click.Path(path_type=Path), help=text)(command))


@contextmanager
def cluster(path: Path, kubeconfig: Path | None) -> Iterator["Kube"]:
    from controllers.kube import KubeError

    kube = connect.cluster(Kubernetes(kubeconfig=kubeconfig or _usual(path)))
    try:
        yield kube
    except KubeError as error:
        remedy = "run it in Spillway's pod, or as an administrator" if error.status in (401, 403) else ""
        raise click.ClickException(terminal.harmless(f"{error}; {remedy or 'try again'}")) from None


def done(kube: "Kube", text: str) -> None:
    """Names the cluster too, since kubectl's current one may not be the one that was meant."""
    terminal.item(terminal.good("✓"), text)
    terminal.say(terminal.faint(f"  Cluster: {kube.api.configuration.host}"))


def _usual(path: Path) -> Path | None:
    named = click.get_current_context().get_parameter_source("path") is ParameterSource.COMMANDLINE
    in_pod = bool(os.environ.get("KUBERNETES_SERVICE_HOST"))
    try:
        if (named or path.exists()) and (stated := config_file.load(path).kubernetes.kubeconfig):
            return stated
    except config_file.BadConfig:
        if named or not in_pod:  # A bad edit must not stand in the way of a pause.
            raise
    if in_pod:
        return None
    home = Path("~/.kube/config").expanduser()
    return Path(given) if (given := os.environ.get("KUBECONFIG")) else home if home.exists() else None
