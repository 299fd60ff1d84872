"""The cluster that kubectl would talk to, for the commands that need no configuration."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from fleet.config.servers import Kubernetes
from spillway.terminal import BadInput

if TYPE_CHECKING:
    from controllers.kube import Kube

F = TypeVar("F", bound=Callable[..., Any])


def options(command: F) -> F:
    """Passes the arguments `kubeconfig` and `context`."""
    path = click.option("--kubeconfig", metavar="FILE", help="By default, $KUBECONFIG or ~/.kube/config.")
    context = click.option("--context", metavar="NAME", help="By default, the kubeconfig's current one.")
    return path(context(command))


def connect(kubeconfig: str | None, context: str | None) -> "Kube":
    """With no kubeconfig anywhere, the cluster of the pod that this runs in. Makes no request."""
    from controllers import kube

    usual = Path("~/.kube/config").expanduser()
    path = kubeconfig or os.environ.get("KUBECONFIG") or (usual if usual.exists() or context else None)
    try:
        settings = Kubernetes.model_construct(kubeconfig=path and Path(path).expanduser())
        found = kube.connect(settings, context)
    except kube.KubeError as error:
        raise BadInput(f"{error}; check its path and its context") from None
    if found is None:
        raise BadInput("there is no kubeconfig; set KUBECONFIG, or name one with --kubeconfig")
    return found
