"""Why a node stays or goes, and what an operator should hear about. The values are users', and stay."""

from enum import StrEnum, auto
from typing import NamedTuple


class Code(StrEnum):
    """A member's value is its name in lower case, with hyphens."""

    @staticmethod
    def _generate_next_value_(name: str, *_: object, **__: object) -> str:
        return name.lower().replace("_", "-")


class Reason(Code):
    """docs/operating.md explains each."""

    EMPTY, CONSOLIDATED, REPLACED, DEAD, LEAVING = auto(), auto(), auto(), auto(), auto()
    FIXED, UNMANAGED, AUTOSCALER, UNPLANNED = auto(), auto(), auto(), auto()
    NEEDED, RECEIVING, NO_SAVING, VOLUME, NOMINATED = auto(), auto(), auto(), auto(), auto()
    IDLE, COOLDOWN, STARTING, UNREADY, TERMINATING = auto(), auto(), auto(), auto(), auto()
    MINIMUM, UTILISATION, DISRUPTION_BUDGET, UNEXAMINED = auto(), auto(), auto(), auto()
    REPLACING, SUCCESSOR, AVAILABILITY, ROLLOUT, GRACE_PERIOD = auto(), auto(), auto(), auto(), auto()
    POD_DISRUPTION_BUDGET, SAFE_TO_EVICT, SCALE_DOWN_DISABLED = auto(), auto(), auto()
    JOB, BARE_POD, LOCAL_STORAGE, KUBE_SYSTEM, LANDS_BACK = auto(), auto(), auto(), auto(), auto()
    INCOMPATIBLE, HOT, IN_USE, REFUSED, GROUP_PROBLEM = auto(), auto(), auto(), auto(), auto()
    SURGING, FREEZE, PAUSED, SPOT, CORDON = auto(), auto(), auto(), auto(), auto()


BLOCKED = frozenset(
    {
        Reason.SAFE_TO_EVICT,
        Reason.BARE_POD,
        Reason.KUBE_SYSTEM,
        Reason.LOCAL_STORAGE,
        Reason.JOB,
        Reason.REFUSED,
    }
    | {Reason.POD_DISRUPTION_BUDGET, Reason.LANDS_BACK, Reason.INCOMPATIBLE, Reason.GRACE_PERIOD}
)
"""One of the node's pods keeps it from being drained."""


class Why(NamedTuple):
    code: Reason
    text: str
    """For a person."""


class Notice(NamedTuple):
    """Something an operator should hear about, for as long as it is true."""

    code: str
    subject: str
    message: str
