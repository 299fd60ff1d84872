"""How `pause`, `resume` and `replace` reach the cluster. They need no running Spillway."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click
from click.core import ParameterSource

from spillway import config_file, kubeconfig, terminal

if TYPE_CHECKING:
    from controllers.kube import Kube


def options(command: kubeconfig.F) -> kubeconfig.F:
    """Passes the arguments of `cluster`."""
    return config_file.option(kubeconfig.options(command))


@contextmanager
def cluster(path: Path, given: str | None, context: str | None) -> Iterator["Kube"]:
    """That of the kubeconfig given, else the configuration's, else kubectl's, else the pod's own."""
    from controllers.kube import KubeError

    kube = kubeconfig.connect(given or _stated(path), context)
    try:
        yield kube
    except KubeError as error:
        remedy = "run it in Spillway's pod, or as an administrator" if error.status in (401, 403) else ""
        raise click.ClickException(terminal.harmless(f"{error}; {remedy or 'try again'}")) from None


def done(kube: "Kube", text: str) -> None:
    """Names the cluster too, since kubectl's current one may not be the one that was meant."""
    terminal.item(terminal.good("✓"), text)
    terminal.say(terminal.faint(f"  Cluster: {kube.api.configuration.host}"))


def _stated(path: Path) -> str | None:
    named = click.get_current_context().get_parameter_source("path") is ParameterSource.COMMANDLINE
    try:
        stated = config_file.load(path).kubernetes.kubeconfig if named or path.exists() else None
    except config_file.BadConfig:
        # In Spillway's pod the cluster is known, and a bad edit must not stand in the way of a pause.
        if named or not os.environ.get("KUBERNETES_SERVICE_HOST"):
            raise
        return None
    return str(stated) if stated else None
