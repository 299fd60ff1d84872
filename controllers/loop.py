"""The control loop: see, plan, hand the provider its policy, act.

Every replica watches and plans, so that it can take over at once. Only the one whose autoscaler leads acts,
and it knows that it is the one because only a leading autoscaler calls Refresh.
"""

import asyncio
import gc
import logging
import math
import socket
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from controllers.actor import Actor
from controllers.events import Recorder, pod_news
from controllers.journal import Journal
from controllers.journal_store import JournalStore
from controllers.kube import DryRun, Kube
from controllers.patcher import Tally
from controllers.stranded import Stranded
from controllers.view import View
from fleet import planner
from fleet.config import Config
from fleet.model.cluster import Cluster
from fleet.model.groups import Group
from fleet.model.nodes import NodeInfo, Usage
from fleet.model.reasons import Notice
from fleet.model.snapshot import Snapshot
from fleet.plan import Plan, ProviderPolicy
from fleet.state import State

log = logging.getLogger(__name__)

PERIOD = 1.0
LONGEST_REST = 3.0
FRESH_FOR = 15.0
"""No plan is made or acted on from a view older than this."""
CALLS_STOPPED = 15.0
"""The autoscaler's lease lasts this long, so by then another replica may be acting."""
LOOP_TIME_PER_NODE = 0.01
"""Added to that, since the autoscaler makes several calls for each node between two Refresh calls."""
GIVE_UP = 15.0
"""After this long without acting, the load taints that this replica placed are lifted."""


class Pass(NamedTuple):
    snapshot: Snapshot
    plan: Plan
    seconds: float
    state: State
    """The state that the pass began with."""


class Controllers:
    """The callbacks are called on the event loop, and must answer from memory.

    `inputs` gives the configuration, the groups, and the time of the autoscaler's last Refresh call.
    """

    def __init__(
        self,
        kube: Kube,
        inputs: Callable[[], tuple[Config, Sequence[Group], float]],
        set_policy: Callable[[ProviderPolicy], None],
        usage: Callable[[Mapping[str, NodeInfo]], Mapping[str, Usage]] | None = None,
        notices: Callable[[], Iterable[Notice]] | None = None,
    ) -> None:
        self._inputs, self._set_policy, self._usage, self._other_notices = inputs, set_policy, usage, notices
        self.view = View(kube)
        self.last: Pass | None = None
        self.acting = False
        self.writes: Tally = Counter()
        self.passes = 0
        self.faults = 0
        self._state = State()
        self._actor = Actor(kube, self.view, self.writes)
        self.journal, self._stranded = Journal(), Stranded()
        self._store, self._recorder = (
            JournalStore(kube, self.journal, self.writes),
            Recorder(kube, self.writes),
        )
        self._dry_run = isinstance(kube, DryRun)
        self._planned = asyncio.Event()
        self._writing = threading.Lock()
        self._acted_at = time.time()
        self._logged_at: dict[str, float] = {}
        self._last_hindrance = ""
        # The same after a restart in place, and different for each replica.
        self._name = f"{socket.gethostname()}/{inputs()[0].provider.listen}"

    @property
    def notices(self) -> list[Notice]:
        planned = self.last.plan.notices if self.last else ()
        return [*planned, *self.view.notices, *self._actor.notices(time.time()), *self._stranded.notices]

    async def run(self) -> None:
        """Runs until it is cancelled, and then lifts its load taints."""
        _favour_the_event_loop()
        stop = threading.Event()
        self.view.follow(stop)
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._keep_planning())
                tasks.create_task(self._keep_acting())
                tasks.create_task(self._keep_telling())
        finally:
            deciding, self.acting = self._deciding, False
            try:
                await self._write(lambda: self._actor.part(self._name))
                await asyncio.to_thread(self._store.sync, time.time(), deciding, parting=True)
            finally:
                stop.set()

    async def _keep_planning(self) -> None:
        while True:
            started = time.monotonic()
            try:
                await self._plan()
            except Exception:
                self._fault("planning failed; no node is released until it works again")
            took = time.monotonic() - started
            # The servers share the interpreter with a pass, so a long one earns them a rest.
            rest = max(PERIOD - took, min(2 * took, LONGEST_REST)) if self.last else 0.2
            await asyncio.gather(asyncio.sleep(rest), asyncio.to_thread(self._take_note))

    async def _plan(self) -> None:
        current_at = self.view.current_at
        if time.time() - current_at > FRESH_FOR:
            return
        cluster = await asyncio.to_thread(self.view.cluster)
        if self._usage:
            cluster = replace(cluster, usage=self._usage(cluster.nodes))
        config, groups, _ = self._inputs()
        self.last = await asyncio.to_thread(self._decide, config, groups, cluster, current_at)
        self.passes += 1
        self._set_policy(self.last.plan.policy)
        self._planned.set()

    def _decide(self, config: Config, groups: Sequence[Group], cluster: Cluster, current_at: float) -> Pass:
        started = time.monotonic()
        snapshot = Snapshot(config, groups, cluster, time.time())
        before = self._state
        plan, self._state = planner.plan(snapshot, before)
        plan = replace(plan, policy=replace(plan.policy, at=current_at))
        return Pass(snapshot, plan, time.monotonic() - started, before)

    def _take_note(self) -> None:
        """What only answers depend on is done in the rest between passes, and its faults stop nothing."""
        try:
            if last := self.last:
                self.journal.observe(last.snapshot, last.plan, self._state, self._deciding)
        except Exception:
            self._log_fault("`explain` may lack what this pass saw")

    async def _keep_telling(self) -> None:
        """Apart from planning and acting, so that no hold waits for an Event or the journal."""
        while True:
            try:
                await asyncio.to_thread(self._tell)
            except Exception:
                self._log_fault("an Event or the journal was not written")
            await asyncio.sleep(PERIOD)

    def _tell(self) -> None:
        if last := self.last:
            self._stranded.look(last.snapshot, last.plan)
        if self.acting:
            self._recorder.tell(pod_news(self._stranded.pods, time.time()), time.time())
        if not self._dry_run:
            self._store.sync(time.time(), self.acting)

    @property
    def _deciding(self) -> bool:
        return self.acting and not self._dry_run

    async def _keep_acting(self) -> None:
        while True:
            try:
                async with asyncio.timeout(1.5 * PERIOD):
                    await self._planned.wait()
            except TimeoutError:
                pass  # Writes left over from the last plan go on, and so does standing down.
            self._planned.clear()
            try:
                await self._act()
            except Exception:
                self._fault("acting on the plan failed")

    async def _act(self) -> None:
        now, last = time.time(), self.last
        hindrance = self._hindrance(now)
        if hindrance != self._last_hindrance:
            log.info(f"standing by: {hindrance}" if hindrance else "acting on the cluster")
        self._last_hindrance, self.acting = hindrance, not hindrance
        if last and self.acting:
            self._acted_at = now
            notices = [*self.notices, *(self._other_notices() if self._other_notices else ())]
            await self._write(lambda: self._actor.act(last.snapshot, last.plan, notices, self._name))
        elif now - self._acted_at > GIVE_UP:
            await self._write(lambda: self._actor.stand_down(self._name))

    def _hindrance(self, now: float) -> str:
        """Why this replica must not act now, if there is a reason."""
        if now - self.view.current_at > FRESH_FOR:
            return "the cluster view is not current"
        if self.last is None:
            return "the first plan is not made yet"
        if now - self.last.plan.policy.at > FRESH_FOR:
            return "there is no recent plan; planning is failing or short of CPU"
        _, _, called_at = self._inputs()
        if now - called_at > CALLS_STOPPED + LOOP_TIME_PER_NODE * len(self.last.snapshot.nodes):
            return "no autoscaler is calling this replica"
        return ""

    async def _write(self, work: Callable[[], object]) -> None:
        def alone() -> None:
            # Cancelling does not stop a thread, and a round still under way must end before we part.
            with self._writing:
                work()

        await asyncio.to_thread(alone)

    def _fault(self, message: str) -> None:
        self.faults += 1
        self._log_fault(message)

    def _log_fault(self, message: str) -> None:
        if time.monotonic() - self._logged_at.get(message, -math.inf) > 60:
            self._logged_at[message] = time.monotonic()
            log.exception(message)


def _favour_the_event_loop() -> None:
    """Keep gRPC replies prompt while other threads list and plan."""
    # One reply takes the interpreter lock several times, and by default waits 5 ms for it each time.
    sys.setswitchinterval(0.0005)
    # A full collection stops every thread while it visits each object. Leave out what imports have built, and
    # make it rare: a large pass would set off one every time, and leaves no cycles for it to find.
    gc.collect()
    gc.freeze()
    gc.set_threshold(10_000, 10, 100)
