"""A plan as plain JSON values, so that one made in another process can be held against it."""

import json
import math
from collections.abc import Iterator
from typing import Any

from fleet.plan import Plan
from spillway import dump_codec

Record = dict[str, Any]

_NOT_DECIDED = ("at", "groups", "valuation")
"""The policy's time is the control loop's, and its groups and next nodes repeat the inputs."""


def record(plan: Plan) -> Record:
    valuation, load = plan.policy.valuation, plan.hot_nodes
    parts = {
        "nodes": {
            name: each.marks._asdict() | {"code": each.code, "reason": each.reason}
            for name, each in plan.nodes.items()
        },
        "costs": [(pod.key, cost) for pod, cost in plan.costs],
        "reserves": [each._asdict() for each in plan.reserves],
        "policy": {key: value for key, value in vars(plan.policy).items() if key not in _NOT_DECIDED},
        "valuation": {key: getattr(valuation, key) for key in ("rates", "mix", "churn", "pinned")},
        "notices": [each._asdict() for each in plan.notices],
        "head_starts": [each._asdict() for each in plan.head_starts],
        "load": {key: getattr(load, key) for key in ("hot", "busy", "spare", "standings", "arrived")},
        "wake_at": plan.wake_at,
    }
    plain: Record = json.loads(dump_codec.encode(parts))
    return plain


def differences(recorded: Any, replayed: Any, path: str = "") -> Iterator[str]:
    """Another machine's maths library may round the last digits otherwise, which is no difference."""
    if recorded == replayed:
        return
    if isinstance(recorded, dict) and isinstance(replayed, dict):
        for key in recorded | replayed:
            yield from differences(recorded.get(key), replayed.get(key), f"{path}.{key}" if path else key)
    elif isinstance(recorded, list) and isinstance(replayed, list) and len(recorded) == len(replayed):
        for index, pair in enumerate(zip(recorded, replayed, strict=True)):
            yield from differences(pair[0], pair[1], f"{path}[{index}]")
    elif not (type(recorded) is type(replayed) is float and math.isclose(recorded, replayed, rel_tol=1e-12)):
        yield f"{path} was {json.dumps(recorded):.200}, and is now {json.dumps(replayed):.200}"
