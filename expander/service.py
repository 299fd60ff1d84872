"""Answer BestOptions with `fleet.scale_up.choice`, and remember why.

An empty reply cancels the scale-up, so it is given only when every option is forbidden. After a fault of our
own the options go back unranked, and the autoscaler's next expander picks among them.
"""

import asyncio
import logging
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from expander.offers import read_offers
from fleet.config import Config
from fleet.model.groups import Group
from fleet.model.prepaid import Margin
from fleet.plan import ProviderPolicy
from fleet.scale_up.choice import Choice, choose
from protos.expander_pb2 import BestOptionsRequest, BestOptionsResponse, Option

log = logging.getLogger(__name__)

View = Callable[[], tuple[Config, Sequence[Group], ProviderPolicy]]
Outcome = Literal["chosen", "vetoed", "fault"]
KEPT_DECISIONS = 50


class Decision(NamedTuple):
    at: float
    choice: Choice
    offers: tuple[str, ...]
    """The groups that the autoscaler offered."""
    outcome: Outcome
    seconds: float


def _with_prepaid(choice: Choice, groups: Sequence[Group]) -> Choice:
    """A choice's figures are at the margin, so its reason says what they leave out."""
    group = next((each for each in groups if each.id == choice.group and each.prepaid), None)
    if group is None or group.machine is None:
        return choice
    count = choice.scores[0].count
    paid = count * (group.machine.price - Margin(groups).price(group, count))
    text = f"{choice.reason}; another ${paid:.4f}/h of its price is prepaid"
    return choice._replace(reason=text) if paid > 1e-9 else choice


class Expander:
    """`view` is called on a worker thread, and `observer` on the event loop."""

    def __init__(self, view: View, observer: Callable[[Decision], None] | None = None) -> None:
        self._view = view
        self._observer = observer
        self.decisions: deque[Decision] = deque(maxlen=KEPT_DECISIONS)
        """The latest decisions, oldest first."""
        self.calls: Counter[Outcome] = Counter()

    async def best_options(self, request: bytes) -> BestOptionsResponse:
        """Raises DecodeError if the bytes are not a request."""
        started = time.monotonic()
        # A large request takes a while, and the provider answers on the same loop.
        offered, kept, choice, outcome = await asyncio.to_thread(self._decide, request)
        if offered:
            self._record(Decision(time.time(), choice, offered, outcome, time.monotonic() - started))
        return BestOptionsResponse(options=[Option(nodeGroupId=group) for group in kept])

    def _decide(self, data: bytes) -> tuple[tuple[str, ...], Sequence[str], Choice, Outcome]:
        request = BestOptionsRequest.FromString(data)
        offered = tuple(option.nodeGroupId for option in request.options)
        groups: Sequence[Group] = ()
        try:
            config, groups, policy = self._view()
            choice = _with_prepaid(choose(read_offers(request), config, groups, policy), groups)
        except Exception as error:
            log.exception("The expander failed")
            fixed = {group.id for group in groups if not group.elastic}
            reason = f"an internal fault ({error!r:.200}) left the choice to the autoscaler's next expander"
            kept = [group for group in offered if group not in fixed] or offered
            return offered, kept, Choice(None, reason, ()), "fault"
        if choice.group is None:
            return offered, (), choice, "vetoed"
        return offered, (choice.group,), choice, "chosen"

    def _record(self, decision: Decision) -> None:
        choice = decision.choice
        self.calls[decision.outcome] += 1
        # The autoscaler asks again each loop while it is refused. Repeats would push out all else.
        repeat = choice.group is None and bool(self.decisions) and self.decisions[-1].choice == choice
        if repeat:
            self.decisions[-1] = decision
        else:
            self.decisions.append(decision)
            log.log(
                logging.INFO if choice.group else logging.WARNING,
                "Chose %s: %s",
                choice.group or "no group",
                choice.reason,
                extra={"group": choice.group, "outcome": decision.outcome, "options": len(decision.offers)},
            )
        if self._observer:
            try:
                self._observer(decision)
            except Exception:
                log.exception("The expander's observer failed")
