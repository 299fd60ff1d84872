"""What would be bought for the pending pods. A dry run freezes every group, so the autoscaler never asks."""

from fleet import tuning
from fleet.model.snapshot import Snapshot
from fleet.plan import ProviderPolicy
from fleet.scale_up import forecast
from fleet.scale_up.choice import Offer
from fleet.scheduling.simulation import Simulation
from spillway.terminal import counted, dollars

MOST_PODS = 1000
"""A forecast is made for each report, so it looks no further than this."""


def purchases(snapshot: Snapshot, policy: ProviderPolicy) -> list[str]:
    """One line for each loop of the autoscaler, then one for the pods that are left."""
    valuation = policy.valuation
    pods = snapshot.unschedulable[: min(MOST_PODS, tuning.BATCH_EFFORT // (len(snapshot.sizes) or 1))]
    made, rest = forecast.purchases(Simulation(snapshot, valuation.next_nodes), valuation, pods)
    lines, more = [_bought(snapshot, offer) for offer, _ in made], len(snapshot.unschedulable) - len(pods)
    if len(made) == tuning.FORECAST_ORDERS:
        more += len(rest)
    elif rest:
        lines.append(f"leave {counted(len(rest), 'pod')} pending: no pool that may grow has room")
    if more:
        lines.append(f"go on to {counted(more, 'more pending pod')}")
    return lines


def _bought(snapshot: Snapshot, offer: Offer) -> str:
    machine = snapshot.groups[offer.group].machine
    assert machine
    return (
        f"buy {offer.count} x {machine.type} in {offer.group} at "
        f"{dollars(offer.count * machine.price)}/h, for {counted(len(offer.pods), 'pending pod')}"
    )
