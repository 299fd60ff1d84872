"""Checks of the cluster: permissions, and the source of load."""

import asyncio
import itertools
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec

from controllers import load, rbac
from controllers.kube import Kube
from controllers.load_sources import SourceError
from fleet.capacity import headroom
from fleet.config import Config
from fleet.config.load import Load
from fleet.load.usage import believable
from fleet.model.cluster import Cluster
from spillway.checks import Finding, unless_any
from spillway.terminal import counted, some

_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
_PLACEHOLDERS = {"apiGroups": ["apps"], "resources": ["deployments"], "verbs": ["create", "patch", "delete"]}
_LOAD_GROUPS = {"metrics-server": "metrics.k8s.io", "custom-metrics": "custom.metrics.k8s.io"}


def permissions(kube: Kube, config: Config, read_only: bool) -> Iterator[Finding]:
    """Asks the API server what this identity may do. Such a review stores nothing."""
    wanted: list[tuple[Mapping[str, Sequence[str]], str]] = [(rule, "") for rule in rbac.RULES]
    if config.load:
        wanted += [
            (rule, "") for rule in load.RULES if _LOAD_GROUPS.get(config.load.source) in rule["apiGroups"]
        ]
    if config.headroom:
        wanted.append((_PLACEHOLDERS, headroom.NAMESPACE))
    findings = []
    for rule, namespace in wanted:
        verbs = [verb for verb in rule["verbs"] if not read_only or verb in ("get", "list", "watch")]
        for group, resource in itertools.product(rule["apiGroups"], rule["resources"]):
            name, _, part = resource.partition("/")
            about = {"group": group, "resource": name, "subresource": part, "namespace": namespace}
            if denied := [verb for verb in verbs if not _allowed(kube, about | {"verb": verb})]:
                where = f" in {namespace}" if namespace else ""
                remedy = "bind it to the roles that the chart makes"
                findings.append(
                    Finding("error", f"this account may not {', '.join(denied)} {resource}{where}", remedy)
                )
    return unless_any(
        findings, f"this account has the permissions that {'a dry run' if read_only else 'Spillway'} needs"
    )


def _allowed(kube: Kube, attributes: dict[str, str]) -> bool:
    review: Any = msgspec.json.decode(kube.create(_REVIEWS, {"spec": {"resourceAttributes": attributes}}))
    return bool(review["status"]["allowed"])


def usage(kube: Kube, settings: Load, cluster: Cluster) -> Iterator[Finding]:
    try:
        found = asyncio.run(load.Meter(kube).read(settings, [host.node for host in cluster.nodes.values()]))
    except SourceError as error:
        yield Finding("error", f"load cannot be read: {error}", "check the source under load:")
        return
    if settings.source == "metrics-server":
        yield Finding("ok", "metrics-server answers")
        yield Finding("skipped", "its averages take a whole window; `spillway status --nodes` shows them")
        return
    known = {name for name, use in found.items() if believable(use, settings, time.time())}
    if unknown := cluster.nodes.keys() - known:
        remedy = "check that each is measured, and that its series carries its name or address"
        yield Finding("warning", f"no recent load is known for {some(unknown)}", remedy)
    else:
        yield Finding("ok", f"{settings.source} gives the load of {counted(len(known), 'node')}")
