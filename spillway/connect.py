"""Opens the way to Compute Engine and to the cluster. Their clients are slow to import, so only on demand."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import click

from fleet.config.servers import Kubernetes

if TYPE_CHECKING:
    from controllers.kube import Kube
    from provider.gce import Gce

PARALLEL_READS = 8


def compute(
    project: str, endpoint: str | None, observe: Callable[[str, float, str], None] = lambda *_: None
) -> "Gce":
    """With no endpoint, missing credentials are reported now, not as a failure of every later call."""
    import google.auth
    from google.auth.exceptions import DefaultCredentialsError

    from provider.gce import Gce

    try:
        if not endpoint:
            google.auth.default()
    except DefaultCredentialsError as error:
        raise click.ClickException(
            f"no Google credentials ({str(error).partition('. ')[0].rstrip('.')}); attach a service account, "
            "set GOOGLE_APPLICATION_CREDENTIALS, or run `gcloud auth application-default login`"
        ) from None
    return Gce(project, endpoint, observe=observe)


def cluster(settings: Kubernetes) -> "Kube":
    from controllers import kube

    try:
        found = kube.connect(settings)
    except kube.KubeError as error:
        raise click.ClickException(f"{error}; check its path and its current context") from None
    if found is None:
        raise click.ClickException("no cluster is configured; set kubernetes.kubeconfig, or run in a pod")
    return found
