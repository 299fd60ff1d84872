"""The workloads at risk: those that move only with a gap, and those that the fixed pools cannot spread."""

from collections.abc import Iterator, Sequence
from itertools import chain

from fleet.core.constraints import HOST_LABEL, PodTerm, Spread, matches
from fleet.disruption import surge
from fleet.model.nodes import NodeInfo
from fleet.model.pods import Pod, PodTemplate
from fleet.model.snapshot import Snapshot
from fleet.scheduling import allocatable
from fleet.scheduling.table import NodeTable
from fleet.state import State
from spillway.checks import Finding, unless_any
from spillway.terminal import counted

MOST_LISTED = 100


def check(snapshot: Snapshot) -> Iterator[Finding]:
    running = sorted(
        (pod for info in snapshot.nodes.values() for pod in info.evictees), key=lambda p: p.created
    )
    newest = {p.template.workload: p for p in running if not (p.template.job or p.template.placeholder)}
    newest.pop("", None)
    fixed = NodeTable(snapshot.fixed)
    elastic = NodeTable([*snapshot.elastic, *allocatable.next_nodes(snapshot, State()).infos])
    gaps, spreads = list[Finding](), list[Finding]()
    for workload, pod in sorted(newest.items()):
        deployment, template = snapshot.deployments.get(workload), pod.template
        replicas = deployment.replicas if deployment else snapshot.replicas[workload]
        if replicas == 1 and elastic.allowed(template).any():
            gaps += _gap(snapshot, pod)
        elif replicas > 1 and (template.spreads or template.pod_terms):
            spreads += _unspread(template, replicas, _allowing(fixed, template), _allowing(elastic, template))
    findings = chain(_listed(gaps, "with a gap"), _listed(spreads, "that the fixed pools cannot spread"))
    return unless_any(
        findings, "no workload has to be moved with a gap, or needs elastic nodes for its spread"
    )


def _gap(snapshot: Snapshot, pod: Pod) -> Iterator[Finding]:
    template = pod.template
    if template.safe_to_evict not in ("false", "on-completion") and (why := surge.obstacle(snapshot, pod)):
        message = f"{template.workload} has one replica, and can be moved only with a gap: {why}"
        yield Finding(
            "note", message, 'add a replica, keep it on a fixed pool, or annotate it safe-to-evict: "false"'
        )


def _unspread(
    template: PodTemplate, replicas: int, fixed: Sequence[NodeInfo], elastic: Sequence[NodeInfo]
) -> Iterator[Finding]:
    """Each rule has the domains that it wants, and the pods that one may have while another has none."""
    rules: list[tuple[Spread | PodTerm, int, int]] = []
    for spread in template.spreads:
        # An elastic node is a domain only while it exists, but its zone will have others.
        known = 0 if spread.topology_key == HOST_LABEL else _domains([*fixed, *elastic], spread.topology_key)
        wanted = max(spread.min_domains, known or 2)
        rules.append((spread, wanted, spread.max_skew))
    for term in template.pod_terms:
        if term.anti and (template.namespace in term.namespaces or term.namespace_selector is not None):
            rules.append((term, replicas if term.required else 2, 1))
    for rule, wanted, most in sorted(rules, key=lambda each: not each[0].required):
        have = _domains(fixed, rule.topology_key)
        if fixed and matches(rule.selector, template.labels) and have < wanted and replicas > have * most:
            effect = (
                "keep elastic nodes" if rule.required else "keep elastic nodes longer, or end up together"
            )
            message = (
                f"{template.workload} spreads {replicas} replicas by {rule.topology_key}, and the fixed "
                f"pools have {counted(have, 'value')} of that where it needs {wanted}, "
                f"so its pods may {effect}"
            )
            yield Finding("note", message, "add fixed nodes where they are lacking, or relax the rule")
            return


def _allowing(table: NodeTable, template: PodTemplate) -> list[NodeInfo]:
    return [info for info, allowed in zip(table.infos, table.allowed(template), strict=True) if allowed]


def _domains(infos: Sequence[NodeInfo], key: str) -> int:
    return len({info.node.labels[key] for info in infos if key in info.node.labels})


def _listed(findings: list[Finding], kind: str) -> Iterator[Finding]:
    """They share a remedy, which follows the last."""
    shown = findings[:MOST_LISTED]
    if more := len(findings) - len(shown):
        shown.append(shown[-1]._replace(message=f"and {counted(more, 'more workload')} {kind}"))
    yield from (each._replace(remedy="") for each in shown[:-1])
    yield from shown[-1:]
