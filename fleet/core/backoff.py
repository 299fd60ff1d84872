"""Exponential backoff."""

from typing import NamedTuple


class Backoff(NamedTuple):
    first: float
    longest: float

    def after(self, failures: int) -> float:
        """The wait after so many failures in a row, from one."""
        return min(self.first * 2.0 ** min(failures - 1, 64), self.longest)
