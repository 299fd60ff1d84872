"""The real programs that tests run, kept in the user's cache folder."""

import asyncio
import contextlib
import fcntl
import functools
import hashlib
import os
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

PACKAGES = ("kubernetes-server 1.34.*", "kubernetes-client 1.34.*", "etcd", "prometheus", "kubernetes-helm")
IMAGE = "registry.k8s.io/autoscaling/cluster-autoscaler:v1.34.2"


def tool(name):
    """The path of etcd, kube-apiserver, kubectl, helm, prometheus, ..., installed on first use."""
    with _cached("tools", PACKAGES) as prefix:
        if not (prefix / "complete").exists():
            shutil.rmtree(prefix, ignore_errors=True)
            # In a thread of its own, as the caller may be inside an event loop.
            with ThreadPoolExecutor(1) as thread:
                thread.submit(asyncio.run, _install(prefix)).result()
            (prefix / "complete").touch()
    return prefix / "bin" / name


async def _install(prefix):
    import rattler

    records = await rattler.solve(["conda-forge"], PACKAGES, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, show_progress=False)


@contextlib.contextmanager
def _cached(kind, key):
    """A place in the cache, locked against other test processes."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "spillway"
    cache.mkdir(parents=True, exist_ok=True)
    path = cache / f"{kind}-{hashlib.sha256(repr(key).encode()).hexdigest()[:12]}"
    with path.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield path


def named_autoscalers():
    """The binaries in CLUSTER_AUTOSCALER_BIN, which is separated like PATH."""
    return [
        Path(path).resolve()
        for path in os.environ.get("CLUSTER_AUTOSCALER_BIN", "").split(os.pathsep)
        if path
    ]


def autoscaler_from_image():
    """The binary inside the official image. Skips the test where it cannot be had."""
    image = os.environ.get("CLUSTER_AUTOSCALER_IMAGE", IMAGE)
    reasons = []
    with _cached("cluster-autoscaler", image) as binary:
        for engine in filter(shutil.which, ("docker", "podman") if image else ()):
            if not binary.exists():
                reasons.append(_copy_out(engine, image, binary))
        if binary.exists():
            return binary
    why = "; ".join(reasons) or ("no container engine" if image else "CLUSTER_AUTOSCALER_IMAGE is empty")
    pytest.skip(f"no cluster-autoscaler: set CLUSTER_AUTOSCALER_BIN ({why})")


def _copy_out(engine, image, binary):
    """Returns what went wrong, if anything."""

    def run(*arguments):
        return subprocess.run([engine, *arguments], capture_output=True, text=True, check=True, timeout=120)

    try:
        container = run("create", image).stdout.split()[-1]
        try:
            run("cp", f"{container}:/cluster-autoscaler", binary.with_suffix(".part"))
        finally:
            run("rm", container)
    except subprocess.CalledProcessError as error:
        return f"{engine}: {error.stderr.strip()[-200:]}"
    except subprocess.TimeoutExpired:
        return f"{engine}: timed out"
    binary.with_suffix(".part").rename(binary)
    return ""


@functools.cache
def release_of(binary):
    """Such as `1.36`. There is no --version, but it logs one before it misses its kubeconfig."""
    flags = ["--v=1", "--address=127.0.0.1:0", f"--kubeconfig={binary}/none", "--cloud-provider=externalgrpc"]
    log = subprocess.run([binary, *flags], capture_output=True, text=True, timeout=60).stderr
    version = re.search(r"Cluster Autoscaler v?(\d+\.\d+)", log)
    assert version, f"{binary} did not say which cluster-autoscaler it is:\n{log[-2000:]}"
    return version[1]
