"""Every tuned constant, with its unit and its reason. Rerun the waste benchmark after changing one."""

from fleet.core.backoff import Backoff

Seconds = float
Hours = float
Dollars = float
Share = float
Factor = float
Pods = float
Count = int

# Nodes and views

STALE_AFTER: Seconds = 20
"""An older cluster view justifies no purchase and no removal."""
FIRST_REPORT: Seconds = 10
"""A kubelet first reports this soon after registering, so a node not Ready since then never has been."""
BOOT_ALLOWANCE: Seconds = 600
"""A node that has never been Ready is dead after this long."""
STARTUP_ALLOWANCE: Seconds = 960
"""A Ready node gets this long for its agents. A GPU driver alone may take 15 minutes."""
STATUS_ALLOWANCE: Seconds = 600
"""A status taint that a node is born with may be meant to stay, so it gets only stock's unneeded time."""
GIVEN_UP: Seconds = 3600
"""The autoscaler has removed a node that never came up by then, unless a minimum keeps it."""
RECOVERY_ALLOWANCE: Seconds = 360
"""By then Kubernetes itself has evicted the pods of a node that is not Ready."""
TEMPLATE_TOLERANCE: Share = 0.02
"""A template that is further than this from a real node is reported."""

# Scheduling

EFFORT: Count = 80_000
"""Tries of a pod on a node in one stage of a pass, which bound its time. Other nodes wait their turn."""
SCORED_NODES: Count = 100
"""Like the scheduler, a search ends once it has found this many nodes that would do."""
YOUNG_POD: Seconds = 120
"""For this long a pending pod is expected to take free room. An older one is stuck on something else."""
BINDS_WITHIN: Seconds = 15
"""The scheduler tries a pod again within 10 s. One that has had room for longer cannot use it."""
LONGEST_BINDING: Seconds = 1200
"""Twice the time that the scheduler gives a volume, after which it marks the pod."""
STUCK_POD: Seconds = 300
"""A pod that has waited this long is stuck on something that a node will not cure."""

# The pod mix and churn

SAMPLE_EVERY: Seconds = 300
"""Between readings of the pod mix and of churn. Pods that are only moved come and go unseen."""
MIX_MEMORY: Seconds = 6 * 3600
"""Pods that have gone fade from the mix over this time, to cover a part of the day."""
MIX_FORGOTTEN: Pods = 0.1
"""A class that has faded below this is dropped."""
MIX_CLASSES: Count = 32
"""A sample of this many stands for all the classes of pod."""
MIX_SAMPLE: Count = 5000
"""About this many pods are counted, which is enough to find those classes."""
CHURN_MEMORY: Seconds = 3600
"""Churn is averaged over this time, to follow the day."""
LEISURELY: Hours = 2
"""Where nodes last less than this, waiting to release one is a large part of its bill."""
QUIET: Share = 0.2
"""Of recent readings, so many may see a change in a cluster that is quiet but for one wave of demand."""
HABITUAL: Share = 0.5
"""With so many, waves follow one another, and the next will do for free what a move would."""
STILL: Factor = 7
"""A wave is over once no workload has been resized for this many times the usual gap."""
GAP_WEIGHT: Share = 0.1
"""What the latest gap between resizes counts for in the usual one."""
RESTLESS: Share = 0.4
"""Of recent readings, so many must have seen a change. One resize, however large, is not a habit."""

# Valuation

MOVE_COST: Dollars = 0.0005
"""What moving one pod is taken to cost at the least, and always where a pool states its thrift."""
SLOW_START: Seconds = 300
"""Moving a pod that takes this long to become Ready costs twice as much."""
MOVE_MEMORY: Seconds = 6 * 3600
"""A workload's moves fade over this time."""
MOVED_AGAIN: Factor = 2
"""What is added to the cost of a move for each time that the workload's pods have lately been moved."""
MOVED_IN_VAIN: Factor = 80
"""What is added where replicas come and go all the time, so that a scale-in would soon have done it free."""
LEAST_SAVING: Share = 0.03
"""No pod is moved, and no batch split, to save less of a node's price."""
HORIZON: Hours = 3
"""No saving is counted on for longer."""
FRAGMENT: Pods = 0.5
"""The room on a node that pods of mixed sizes leave unused."""
FOLLOWING: Factor = 3
"""The pods expected soon enough to use spare room, as a multiple of those that the cluster runs."""
FOLLOWING_PINNED: Factor = 0.03
"""The same where pods cannot be moved, so that a node that proves too large can never be swapped."""
GROWING: Factor = 50
"""Further pods expected while nodes keep being bought, as a multiple of those on the latest nodes."""
PART_FILLED: Factor = 0.2
"""Nodes' worth of room that stays free while demand grows, since a node is bought and handed back whole."""
PART_FILLED_RESTLESS: Factor = 0.8
"""What is added where nodes last only minutes, and few are drained before they empty."""
STRANDING: Share = 0.1
"""Of a node, this much sits idle when its pods cannot be moved and end at different times."""
LATER_CHOICE: Share = 0.04
"""What later pods gain by having a machine chosen to suit them, as they do when they find no room."""

# Buying

BATCH_NODES: Count = 50
"""In a larger batch, one node more or less does not matter."""
BATCH_EFFORT: Count = 40_000
"""Pending pods times groups. Beyond it, a batch is left to the autoscaler and the expander."""
GATHERING: Seconds = 2
"""A new pod waits this long for others, as the autoscaler itself means it to."""
BATCH_TIME: Seconds = 15
"""Orders or resizes this close together are one batch."""
SECOND_BOOT: Factor = 1.25
"""What nodes count for if the autoscaler would order too few of them, so that some pods wait twice."""
ORDER_TRUST: Seconds = 300
"""A node that has not registered this long after its order may never, so no purchase waits for it."""
COUNTED_ON: Seconds = 600
"""The autoscaler is sure to count on a starting node for this long. It gives an order 15 minutes."""
HEAD_START_QUIET: Seconds = 3
"""So long without a new GPU pod ends a batch. Creation times are cut to whole seconds."""
HEAD_START_LATEST: Seconds = 25
"""An order not placed when its pod is this old is withdrawn, since the autoscaler buys at 30 s."""
FORECAST_ORDERS: Count = 10
"""How many of the autoscaler's loops are foreseen."""

# Releasing

DISRUPTIBLE: Share = 0.25
"""No eviction leaves more of a workload's pods out of service. It is a Deployment's own default."""
EVICTED_AT_ONCE: Count = 1
"""Of a workload's Ready pods. Nothing has shown yet that their successors will start."""
POD_STARTUP: Seconds = 600
"""A pod that is not Ready at this age is taken to be broken, and no longer waited for."""
CLOSING_TIME: Seconds = 2
"""The scheduler may go on binding pods to a node for this long after we have seen it closed."""
DRAIN_PATIENCE: Seconds = 180
"""A released node that is not being drained by then is blocked by something that we cannot see."""
REFUSAL_BACKOFF = Backoff(900, 86_400)
"""Seconds before such a node is tried again, since each try may have had a successor bought for it."""
MOST_REFUSALS: Count = 3
"""After this many, no successor is bought for a node until its pods change, and a workload does not surge."""
WORTH_WAITING: Seconds = 120
"""An empty node is kept for pods that are due on it this soon. Buying it again would cost about as much."""
PASSING_NEED: Seconds = 90
"""A need for a node that ends this soon may have come of our own moves, which stock would not have made."""
LONGEST_REGRET: Seconds = 1800
"""The longest that a node is kept because it is packed better than the room that its pods would take."""
JOB_PAYBACK: Seconds = 900
"""Where Jobs may be interrupted, the saving has to make up for the work that they lose this soon."""
DRAIN_AFTERMATH: Seconds = 30
"""A pod that finds no node this soon after a drain is put down to it."""
MARGIN_BACKOFF = Backoff(1, 1024)
"""Pods for which room must be spare after a failed move, so that none is repeated for ever."""
MARGIN_LASTS: Seconds = 86_400
"""Then it lapses, since other pods may simply have got to the room first."""

# Surging

SURGE_BINDS: Seconds = 15
"""By then a ReplicaSet has made a successor, and the scheduler has tried it."""
LONGEST_SURGE: Seconds = 3600
"""A successor gets its Deployment's progress deadline, but no more than this."""
SURGE_BACKOFF = Backoff(60, 6 * 3600)
"""Seconds for which a workload is left alone after a surge was undone."""

# Replacing

SEARCH_SOON: Seconds = 30
"""Between searches for a swap, while waste is rising. A search is dear."""
SEARCH_ANYWAY: Seconds = 600
"""Between searches otherwise."""
WASTE_RISE: Share = 0.15
"""Waste is rising once it has grown by this much of the cheapest node's price."""
SHORTLIST: Count = 7
"""The most wasteful nodes, which are tried in combination."""
OTHER_NODES: Count = 4
"""So many more are tried alone, in turn, so that those few cannot hide the rest."""
MOST_OLD: Count = 3
"""Nodes replaced in one swap. More would move many pods for little."""
MOST_NEW: Count = 2
"""Nodes bought in one swap."""
PAIRED_MACHINES: Count = 24
"""Distinct machines that are tried in pairs, whose number grows with the square."""
OFFERS: Count = 3
"""Purchases kept for some nodes, both with and without counting on free room elsewhere."""
MOST_TRIALS: Count = 24
"""Swaps tried pod by pod in one search."""
RIVALS: Count = 4
"""The search ends once this many swaps have been found to work and to pay."""
PRUDENCE: Factor = 4
"""A swap has to earn back its evictions this many times over, since its saving is uncertain."""
PREPAID_LAPSE: Seconds = 6 * 3600
"""A group that was prepaid this lately may only be unread, so its nodes are not swapped for paid ones."""
OVERLAP: Seconds = 100
"""Old and new nodes are both paid for this long."""
ORDER_WITHIN: Seconds = 60
"""The autoscaler may have a group backed off for reasons of its own, and then never places the order."""
FINISH_WITHIN: Seconds = 900
"""The autoscaler's own limit on a new node."""
SETTLE_WITHIN: Seconds = 300
"""A node can be Ready before its routes are."""
SWAP_BACKOFF = Backoff(60, 1800)
"""Seconds for which a group is left alone after a swap to it was called off."""

# Placement

OVERFLOWING: Share = 0.1
"""Fixed nodes are full once so many of the pods that they could run, by value, find no room."""
JOBS_MANY: Share = 0.3
"""The second soft taint comes into use when so many of the pods, by value, are Jobs."""
JOBS_FEW: Share = 0.15
"""It goes out of use only here, because most nodes are written to when it does."""
SCALE_IN_WEIGHT: Share = 0.2
"""In the drain order, what the scale-in that a node needs counts for. More would keep badly packed nodes."""
ORDERED_NODES: Count = 64
"""So many of the least used nodes are put in order together. The rest follow by their use alone."""
RATE_DRIFT: Share = 0.02
"""The drain order keeps its rates until they are this far off, since one pod can tip them back and forth."""
LAYERED_PODS: Count = 20_000
"""Of more pods than this, the workloads that are spread over zones get their costs in turns."""
ROLLOUT_WAIT: Seconds = 30
"""No new pod waits for an old one that has been stopping for longer. It is the default grace period."""
ROLLOUT_STALLED: Seconds = 300
"""A rollout that has made no pod for this long may never go on."""
ROLLOUT_PAUSE: Seconds = 60
"""Nodes stay open for this long once they have been in another pod's way."""
ROLLOUT_NODES: Count = 25
"""With more to close, the writes would take longer than a step of the rollout."""

# Headroom

GIVE_WAY_AFTER: Seconds = 180
"""A pod that is still pending by then is not just waiting for a node to boot."""
NEGLIGIBLE: Pods = 0.1
"""A forecast fades without ever reaching zero, so this much is not rounded up."""
GROWTH_TICK: Seconds = 15
"""Between samples of demand, as for a HorizontalPodAutoscaler."""
GROWTH_HORIZON: Count = 4
"""Ticks that it takes to get a node."""
GROWTH_TRENDS: tuple[Seconds, ...] = (60, 1200)
"""The averages that demand is compared with, to tell a spike from a ramp."""
GROWTH_MEMORY: Seconds = 6 * 3600
"""Past growth fades over this time."""
GROWTH_PRIOR: Count = 120
"""Ticks without growth that are assumed at the start, so that one early jump is not taken for the rule."""
GROWTH_MULTIPLES: tuple[Factor, ...] = tuple(2 ** (step / 4) for step in range(-8, 13))
"""Of the forecast. The largest bounds the cost: on average, room for eight horizons' growth."""
GROWTH_QUIET: Count = 8
"""Ticks between looks at a demand that is not moving."""

# Real load

COOL: Share = 0.9
"""A busy node stays busy until its load is under this much of its thresholds, so that it does not flap."""
VIEW_LAG: Seconds = 5
"""How far the cluster view may be behind the scheduler."""
CLOCK_SKEW: Seconds = 60
"""Metrics from further in the future are not believed."""
RELEARN: Seconds = 60
"""Between estimates of what each workload uses, which visit every pod."""
CLAIM_LIFE: Seconds = 30
"""A pod that is never seen on a node counts this long against the one that we chose for it."""
EXEMPTION_GRACE: Seconds = 5
"""Time for the scheduler to put a waiting pod on a node that has just come up."""
EXEMPTION_PATIENCE: Seconds = 600
"""A pod waits this long for a node that could be bought, but for some reason is not."""
EXEMPTION_ROUND: Seconds = 20
"""One opening of hot nodes. The scheduler backs a pod off for 10 s at most."""
EXEMPTION_WIDTHS: tuple[Factor, ...] = (1, 4, float("inf"))
"""Each round opens more nodes, in case volumes or other pods rule out the least busy."""
EXEMPTION_RETRY: Seconds = 300
"""Between attempts, so that a pod that can never start does not keep the cluster open."""
