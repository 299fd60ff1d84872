"""The first step of uninstalling: scale the release's Deployments to zero, and wait for their pods to go.

An autoscaler that outlived Spillway's holds would drain every elastic node it could.
"""

import time
from pathlib import Path

import click

from controllers import kube
from fleet.config.servers import Kubernetes


@click.command()
@click.option("--kubeconfig", type=click.Path(path_type=Path), help="By default, the pod's service account.")
@click.option("--selector", required=True, help="The labels of the pods to wait for.")
@click.argument("deployments", nargs=-1)
def stop(kubeconfig: Path | None, selector: str, deployments: tuple[str, ...]) -> None:
    cluster = kube.connect(Kubernetes(kubeconfig=kubeconfig))
    if cluster is None:
        raise click.UsageError("run this in a pod, or give --kubeconfig")
    scope = f"namespaces/{cluster.namespace}"
    for name in deployments:
        try:
            cluster.patch(f"/apis/apps/v1/{scope}/deployments/{name}/scale", {"spec": {"replicas": 0}})
        except kube.KubeError as error:
            if error.status != 404:
                raise
    # An evicted pod lingers as Failed, and runs nothing.
    alive = "status.phase!=Failed,status.phase!=Succeeded"
    while pods := list(
        cluster.list(f"/api/v1/{scope}/pods", dict, labelSelector=selector, fieldSelector=alive)
    ):
        click.echo(f"waiting for {', '.join(pod['metadata']['name'] for pod in pods)} to stop")
        time.sleep(1)


if __name__ == "__main__":
    stop()
