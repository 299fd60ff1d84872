"""Ways in which a call can be made to go wrong."""

from dataclasses import dataclass
from typing import Literal

from sandbox.emulator.state import HttpError

Kind = Literal[
    "rate_limit",
    "denied",
    "internal",
    "unavailable",
    "lost_request",  # the connection drops before the call is handled
    "lost_reply",  # the call is handled, then the connection drops
    "late_error",  # the call is handled, then answered with 503
    "slow_reply",  # the reply comes `seconds` late
    "stale",  # a read repeats its previous answer, if that is at most `seconds` old
    "slow_operation",  # a write's operation takes `seconds`
    "failed_operation",  # a write is accepted, and after `seconds` fails without effect
]

REFUSALS = {
    "rate_limit": (403, "rateLimitExceeded", "Rate Limit Exceeded"),
    "denied": (403, "forbidden", "Required permission is missing"),
    "internal": (500, "internalError", "Internal error. Please try again."),
    "unavailable": (503, "backendError", "The service is currently unavailable."),
}
WRITES = ("createInstances", "deleteInstances", "resize")


@dataclass(eq=False)
class Fault:
    kind: Kind
    on: str
    where: str
    times: int | None
    seconds: float

    def strikes(self, method: str, resource: str) -> bool:
        write = method in WRITES
        if (
            self.times == 0
            or (self.kind == "stale" and write)
            or (self.kind.endswith("_operation") and not write)
        ):
            return False
        named = self.on in ("", method, "write" if write else "read")
        return named and (not self.where or f"/{self.where}/" in f"/{resource}/")

    def refuse(self) -> None:
        if self.kind in REFUSALS:
            raise HttpError(*REFUSALS[self.kind])
