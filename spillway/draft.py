"""A first configuration, from MIGs or from the autoscaler's --nodes flags, as commented YAML."""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import yaml

from fleet.catalog.machines import Kubelet, named_machine
from fleet.config.machines import Observed
from fleet.config.migs import Mig, parse_mig
from fleet.core.constraints import GPU_LABEL
from fleet.core.quantity import MIB
from fleet.model.autoscaler import is_temporary
from fleet.model.groups import Machine
from spillway import terminal

USUAL_MAX, USUAL_GROWTH_DOLLARS = 10, 10.0
"""A small pool may grow to so many VMs, if that adds no more than so many dollars an hour."""


class Found(NamedTuple):
    mig: Mig
    size: int
    machine: str = ""
    """Its type and price in words. MIGs share a pool only if these agree."""
    refusal: str = ""
    """Why it cannot be elastic."""
    price: float = 0.0
    """Of one VM, in dollars an hour, if it is known."""
    seen: Machine | None = None


class Draft(NamedTuple):
    name: str
    kind: str
    """fixed, elastic, or unused for a pool that is written commented out."""
    migs: tuple[Mig, ...]
    min: int = 0
    max: int = 0
    notes: tuple[str, ...] = ()
    size: int = 0
    price: float = 0.0
    seen: Machine | None = None


def from_flag(text: str) -> Draft:
    """One pool for one --nodes=min:max:url, since those bounds are the MIG's own. Raises ValueError."""
    match = re.fullmatch(r"(?:--nodes=)?([0-9]{1,5}):([0-9]{1,5}):(.+)", text.strip())
    if not match or int(match[1]) > int(match[2]):
        raise ValueError(f"{text[:60]!r} is not min:max:url, with min no more than max")
    least, most, mig = int(match[1]), int(match[2]), parse_mig(match[3])
    if least == most > 0:
        return Draft(mig.name, "fixed", (mig,), notes=(f"Its min and max were both {most}.",), size=most)
    return Draft(mig.name, "elastic", (mig,), least, most)


def from_migs(sorted_out: Iterable[tuple[Found, str]], most: int | None) -> list[Draft]:
    """Each MIG comes with its kind. Twins in different zones become one pool."""
    twins = defaultdict(list)
    for found, kind in sorted(sorted_out, key=lambda each: each[0].mig):
        twins[kind, _stem(found.mig), found.machine, found.refusal].append(found)
    drafts = []
    for (kind, stem, machine, refusal), members in twins.items():
        size = sum(each.size for each in members)
        notes = [f"{terminal.counted(size, 'VM')} now. {machine}".strip()]
        if refusal:
            notes.append(f"It cannot be elastic: {refusal}.")
        price = max(each.price for each in members)
        top = room_to_grow(size, price) if most is None else max(most, size)
        if kind == "elastic" and price:
            notes.append(f"At its max it costs about {terminal.dollars(top * price)}/h.")
        migs = tuple(each.mig for each in members)
        drafts.append(Draft(stem, kind, migs, 0, top, tuple(notes), size, price, members[0].seen))
    return sorted(drafts, key=lambda each: (("fixed", "elastic", "unused").index(each.kind), each.name))


def room_to_grow(size: int, price: float) -> int:
    """A max of half as many again and one more at least, or the usual one where machines are cheap."""
    affordable = math.floor(USUAL_GROWTH_DOLLARS / price) if price else USUAL_MAX
    return size + max(1, math.ceil(size / 2), min(USUAL_MAX - size, affordable))


def _stem(mig: Mig) -> str:
    """Its name without what marks one zone's copy: kOps's `a-` and zone, GKE's hash, or a plain `-a`."""
    letter = mig.location.rpartition("-")[2]
    stem = re.sub(rf"^{letter}-|-{letter}$|-[0-9a-f]{{8}}-grp$", "", mig.name.replace(f"-{mig.location}", ""))
    return stem or mig.name


def named_apart(drafts: Sequence[Draft]) -> list[Draft]:
    """With names that are short enough, and each its own."""
    named: dict[str, Draft] = {}
    for draft in drafts:
        stem = draft.name[:35].strip("-")
        names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
        name = next(name for name in names if name not in named)
        named[name] = draft._replace(name=name)
    return list(named.values())


def write(project: str, drafts: Sequence[Draft], settings: dict[str, Any]) -> str:
    lines = [
        "# Spillway's configuration. `spillway doctor` checks it against the project and the cluster.",
        f"project: {_flow(project)}",
        "",
        "# A fixed pool fills first, and is never resized. An elastic one takes the overflow.",
        "# List this cluster's MIGs only: the autoscaler deletes elastic VMs that never become its nodes.",
        "# `observed` and `template.machine_type` are for simulations. A live Spillway reads the MIGs.",
        "pools:",
    ]
    for draft in drafts:
        lines += [f"  # {terminal.harmless(note)}" for note in draft.notes]
        lines += [f"  {'# ' * (draft.kind == 'unused')}{line}" for line in _pool(draft)] + [""]
    if "kubernetes" not in settings:
        lines += [
            "# Filling fixed nodes first and prompt scale-down need the cluster. In a pod, leave this out.",
            "# kubernetes:",
            "#   kubeconfig: admin.conf",
            "",
        ]
    lines += [yaml.safe_dump({key: value}) for key, value in settings.items()]
    lines += [
        "# Limits over all pools. They stop growth, and never remove a node.",
        "# limits:",
        "#   cost_per_hour: 25",
        "",
        "# Room kept free, so that new pods need not wait for a node.",
        "# headroom:",
        "#   - {name: web, cpu: 500m, memory: 1Gi, pods: 2}",
    ]
    return "\n".join(lines) + "\n"


def _pool(draft: Draft) -> Iterator[str]:
    yield f"- name: {_flow(draft.name)}"
    if draft.kind == "elastic":
        yield from ("  kind: elastic", f"  min: {draft.min}", f"  max: {draft.max}")
    else:
        yield "  kind: fixed"
    yield "  migs:"
    yield from (f"    - {mig.id}" for mig in draft.migs)
    if machine := draft.seen:
        spot = {"spot": True} if machine.spot else {}
        yield f"  template: {_flow({'machine_type': machine.type} | spot)}"
    if observed := _observed(draft):
        yield f"  observed: {_flow(observed)}"


def _observed(draft: Draft) -> dict[str, object]:
    """Under `template` these would go before the instance template, and stay when it changed."""
    found: dict[str, object] = {"nodes": draft.size} if draft.seen or draft.size else {}
    if machine := draft.seen:
        size = machine.allocatable
        usual = named_machine(machine.type, zone=draft.migs[0].location).labels.keys() | {GPU_LABEL}
        labels = {k: v for k, v in machine.labels.items() if k not in usual and v != draft.migs[0].location}
        lasting = (taint for taint in machine.taints if not is_temporary(taint))
        stated = {
            "machine_type": machine.type,
            "spot": machine.spot,
            "price": round(draft.price, 5),
            "cpu": size.cpu and f"{size.cpu}m",
            "memory": size.memory // MIB and f"{size.memory // MIB}Mi",
            "max_pods": size.pods * (size.pods != Kubelet.max_pods),
            "gpus": size.gpu,
            "gpu_type": machine.gpu_type,
            "labels": labels,
            "taints": [f"{key}={value}:{effect}" for key, value, effect in lasting],
        }
        found |= {key: value for key, value in stated.items() if value and _is_valid(key, value)}
    return found


def _is_valid(key: str, value: object) -> bool:
    """An instance template may hold a label or a taint that Kubernetes, and so a configuration, refuses."""
    try:
        Observed.model_validate({key: value})
    except ValueError:
        return False
    return True


def _flow(value: object) -> str:
    """On one line, and quoted if YAML would take it for something else, as it would a pool named `null`."""
    return yaml.safe_dump([value], default_flow_style=True, width=math.inf, sort_keys=False).strip()[1:-1]
