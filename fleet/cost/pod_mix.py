"""Which classes of pod the cluster runs, and has run lately."""

import math
from bisect import bisect
from collections import Counter
from itertools import accumulate

from fleet import tuning
from fleet.model.pods import PodTemplate
from fleet.model.snapshot import Snapshot
from fleet.scheduling.allocatable import NextNodes
from fleet.state import PodClass, State


def observe(snapshot: Snapshot, state: State, next_nodes: NextNodes) -> None:
    """Count the pods again if it is time, or if their number has changed by a quarter."""
    (at, before), infos = state.counted, list(snapshot.nodes.values())
    pods = sum([len(info.movable) for info in infos])
    if at <= state.now < at + tuning.SAMPLE_EVERY and abs(pods - before) <= before / 4:
        return
    stride = pods // tuning.MIX_SAMPLE + 1
    running = [pod.template for info in infos for pod in info.evictees if not pod.template.placeholder]
    classes: dict[object, PodClass] = {}
    for template, count in Counter(running[::stride]).items():
        key = _likeness(template)
        classes[key] = PodClass(template, count * stride + (classes[key].weight if key in classes else 0))
    fading = math.exp(min(0.0, at - state.now) / tuning.MIX_MEMORY)
    for template, weight, _ in state.history:
        key = _likeness(template)
        if weight * fading > (classes[key].weight if key in classes else tuning.MIX_FORGOTTEN):
            classes[key] = PodClass(template, weight * fading)
    state.counted, state.history = (state.now, pods), tuple(_sample([*classes.values()], tuning.MIX_SAMPLE))
    state.mix = tuple(
        each._replace(groups=next_nodes.groups_for(each.template))
        for each in sorted(_sample(list(state.history), tuning.MIX_CLASSES), key=_bulk, reverse=True)
    )


def _sample(classes: list[PodClass], most: int) -> list[PodClass]:
    """Of too many classes, those at even steps through their CPU, each weighted up to stand for its step."""
    if len(classes) <= most:
        return classes
    classes.sort(key=lambda each: each.template.requests)
    ends = list(accumulate(map(_bulk, classes)))
    step = ends[-1] / most
    picks = Counter(classes[bisect(ends, (n + 0.5) * step)] for n in range(most))
    return [each._replace(weight=each.weight * count * step / _bulk(each)) for each, count in picks.items()]


def _likeness(template: PodTemplate) -> object:
    cpu, memory, gpu = template.requests[:3]
    size = round(3 * math.log2(cpu + 1)), round(2 * math.log2(memory + 1)), gpu
    return size, template.node_terms, template.tolerations, template.owner and template.owner.kind


def _bulk(each: PodClass) -> float:
    return each.weight * (each.template.requests.cpu or 1)
