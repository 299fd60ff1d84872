"""When the cluster-autoscaler's loop runs.

The real loop runs every scan interval. This keeps the same beat but skips the loops that would find nothing
new, which is what makes days of cluster time take seconds.
"""

import heapq
import math
from collections.abc import Callable

from simulator.world import World

LOOP_TIME = 0.0707
"""The interval starts when a loop ends, so loops drift against the round times that traces favour."""
SLACK = 1e-4
"""Times this close are the same time."""


class Beat:
    def __init__(self, world: World, interval: float, loop: Callable[[], None]) -> None:
        self.world = world
        self.period = interval + LOOP_TIME
        self.loop = loop
        self.last = world.now
        self.next = math.inf
        self.wishes: list[float] = []

    def wake(self, at: float) -> None:
        """Make sure of the first loop at or after a moment."""
        if at not in self.wishes:
            heapq.heappush(self.wishes, at)
            self._arm()

    def hurry(self) -> None:
        """Loop now, and keep the beat from there."""
        self._loop_by(self.world.now + LOOP_TIME)

    def _arm(self) -> None:
        beats = max(1, math.ceil((self.wishes[0] - self.last - SLACK) / self.period))
        self._loop_by(max(self.last + beats * self.period, self.world.now))

    def _loop_by(self, time: float) -> None:
        if time < self.next:
            self.next = time
            self.world.at(time, self._strike)

    def _strike(self) -> None:
        now = self.world.now
        if now != self.next:
            return
        self.last, self.next = now, math.inf
        while self.wishes and self.wishes[0] <= now + SLACK:
            heapq.heappop(self.wishes)
        self.loop()
        if self.wishes:
            self._arm()
