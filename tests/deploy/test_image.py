"""Builds the image on SPILLWAY_BASE_IMAGE, which must be local already, and runs it as the chart does."""

import os
import uuid
from pathlib import Path

import docker
import grpc
import pytest
import requests
from testcontainers.core.config import testcontainers_config
from testcontainers.core.container import DockerContainer
from testcontainers.core.docker_client import DockerClient
from testcontainers.core.image import DockerImage

from fleet.core import marks
from fleet.core.quantity import GIB
from protos.expander_pb2_grpc import ExpanderStub
from protos.provider_pb2_grpc import CloudProviderStub
from sandbox.demo_autoscaler import Autoscaler
from testkit import S, until
from testkit.chart import Rendering, apply, install, is_hook

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def image():
    base = os.environ.get("SPILLWAY_BASE_IMAGE")
    if not base:
        pytest.skip("no base image: pull python:3.11-slim, and name it in SPILLWAY_BASE_IMAGE")
    try:
        DockerClient(timeout=20).client.images.get(base)
    except docker.errors.ImageNotFound:
        pytest.skip(f"no base image: the container engine does not have {base}")
    except (docker.errors.DockerException, requests.RequestException) as error:
        pytest.skip(f"no container engine: {error}")
    with pytest.MonkeyPatch.context() as patch:
        # The reaper is an image of its own, which would have to be pulled.
        patch.setattr(testcontainers_config, "ryuk_disabled", True)
        tag = f"localhost/spillway-test:{uuid.uuid4().hex}"
        with DockerImage(ROOT, tag=tag, buildargs={"BASE_IMAGE": base}, network_mode="host"):
            yield tag


def container(image, cluster, chart, name):
    """One of the chart's containers, with its volumes and its service account where a kubelet puts them."""
    spec, pod, folder = chart.container(name), chart.pod(name), cluster.folder / name
    command = {"entrypoint": spec["command"]} if "command" in spec else {}
    made = DockerContainer(image, command=spec["args"]).with_kwargs(
        network_mode="host", read_only=True, cap_drop=["ALL"], **command
    )
    made.with_envs(KUBERNETES_SERVICE_HOST="127.0.0.1", KUBERNETES_SERVICE_PORT=str(cluster.plane.port))
    made.with_envs(**{each["name"]: each["value"] for each in spec.get("env", ())})
    mounts = {
        "/var/run/secrets/kubernetes.io/serviceaccount": {
            "token": cluster.plane.token(f"kube-system/{pod['serviceAccountName']}"),
            "ca.crt": cluster.plane.ca.read_text(),
            "namespace": "kube-system",
        }
    }
    for mount in spec.get("volumeMounts", ()):
        volume = next(each for each in pod["volumes"] if each["name"] == mount["name"])
        source = volume.get("configMap")
        mounts[mount["mountPath"]] = chart.find("ConfigMap", source["name"])["data"] if source else {}
    for path, files in mounts.items():
        place = folder / path.lstrip("/")
        place.mkdir(parents=True)
        place.chmod(0o777)
        for file, text in files.items():
            (place / file).write_text(text)
        made.with_volume_mapping(place, path, "ro" if files else "rw")
    return made


def answers(url):
    try:
        return requests.get(url, timeout=10).ok
    except requests.RequestException:
        return False


def test_the_image_serves_grpc_steers_its_cluster_and_cleans_up(image, cluster):
    cluster.elastic("small", S)
    cluster.elastic("large", S.but(type="e2-standard-8", price=0.28))
    values = cluster.replica.values() | {"replicas": 0}
    install(cluster.plane, values)
    chart, address = Rendering(values), cluster.replica.address

    with container(image, cluster, chart, "spillway") as spillway:
        engine = spillway.get_wrapped_container()
        until(
            lambda: answers(f"http://{address('http')}/readyz") or b"Error" in engine.logs(), what="a start"
        )
        assert spillway.exec(["python", "-c", "import kubernetes.aio"]).exit_code == 1
        assert spillway.exec(["id", "-u"]).output.strip() == b"65532"
        trust = grpc.ssl_channel_credentials(spillway.exec(["cat", "/var/lib/spillway/expander.crt"]).output)
        with (
            grpc.insecure_channel(address("provider")) as provider,
            grpc.secure_channel(address("expander"), trust) as expander,
        ):
            pod = {"cpu": 3000, "memory": GIB}
            autoscaler = Autoscaler(CloudProviderStub(provider), ExpanderStub(expander), pod, lambda *_: None)
            autoscaler.replicas = 1
            until(lambda: autoscaler.loop() and marked(cluster), what="a node that Spillway has marked")
        assert (cluster.size("small"), cluster.size("large")) == (1, 0)
        assert b"small" in spillway.exec(["spillway", "status"]).output
        engine.stop(timeout=60)
        assert engine.wait()["StatusCode"] == 0

    for each in filter(is_hook, chart):
        if each["kind"] != "Job":
            apply(cluster.kube, each)
    for name in ("stop", "cleanup"):
        with container(image, cluster, chart, name) as step:
            engine = step.get_wrapped_container()
            assert engine.wait()["StatusCode"] == 0, engine.logs().decode()
    assert not marked(cluster)


def marked(cluster):
    return [
        name
        for name, node in cluster.nodes().items()
        if marks.STATE in node["metadata"].get("annotations", {})
    ]
