"""What the autoscaler would buy for some pending pods, with the expander's own rule making each choice."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from fleet import tuning
from fleet.cost.objective import Valuation
from fleet.model.limits import Allowance
from fleet.model.pods import Pod
from fleet.plan import ProviderPolicy
from fleet.scale_up.bounds import prepaid_batches
from fleet.scale_up.choice import Offer, choose
from fleet.scale_up.purchases import mixed, uncovered
from fleet.scheduling import compatibility
from fleet.scheduling.simulation import Simulation


class Purchase(NamedTuple):
    offer: Offer
    reason: str


def purchases(
    simulation: Simulation, valuation: Valuation, pods: Sequence[Pod]
) -> tuple[list[Purchase], list[Pod]]:
    """One purchase for each loop of the autoscaler, beyond what is on order, and the pods that are left."""
    snapshot, made = simulation.snapshot, list[Purchase]()
    groups, allowance = dict(snapshot.groups), Allowance.of(snapshot)
    unsuited = compatibility.unsuited(snapshot, simulation.next_nodes)
    policy = ProviderPolicy(valuation=valuation, unsuited=unsuited)
    with simulation.attempt():
        rest = uncovered(simulation, pods, snapshot.blank)
        while rest and len(made) < tuning.FORECAST_ORDERS:
            caps = mixed(simulation, valuation, rest) if snapshot.config.features.mixed_purchases else {}
            offers, prepaid = {}, prepaid_batches(snapshot.config, list(groups.values()), allowance)
            for id_, group in groups.items():
                most = allowance.room(group)[0] if group.can_grow else 0
                most = min(most, prepaid.get(id_, most))
                most = min(most, caps[id_] - snapshot.sizes[id_]) if id_ in caps else most
                with simulation.attempt():
                    if loads := most and simulation.pack(rest, id_, most)[0]:
                        taken = {pod.uid: pod.template.requests for load in loads for pod in load}
                        offers[id_] = Offer(id_, len(loads), taken)
            choice = choose(list(offers.values()), snapshot.config, list(groups.values()), policy)
            if choice.group is None:
                break
            offer, group = offers[choice.group], groups[choice.group]
            made.append(Purchase(offer, choice.reason))
            _, rest = simulation.pack(rest, group.id, offer.count)
            allowance.spend(group, offer.count)
            groups[group.id] = replace(group, target=group.target + offer.count)
    return made, rest
