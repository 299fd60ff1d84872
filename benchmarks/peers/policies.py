"""The sides of the race, as the simulator takes them. The live sides get the same settings from these."""

from benchmarks.reference.record import SPILLWAY, STOCK
from simulator import baselines
from simulator.karpenter import Karpenter
from simulator.upstream import Upstream

TUNED, KARPENTER, KARPENTER_BEST = "tuned", "karpenter", "karpenter-best"
PEERS = {
    STOCK: Upstream(),
    TUNED: Upstream(baselines.tuned_flags(1.01, 0.0), "price", packing=True),
    KARPENTER: Karpenter(),
    KARPENTER_BEST: Karpenter(budget=30, packing=True),
}
NAMES = (SPILLWAY, *PEERS)
