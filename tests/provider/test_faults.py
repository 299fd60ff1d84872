"""SPILLWAY_FAULT_STEPS sets the length of the run, and SPILLWAY_FAULT_SEED its first seed."""

import logging
import os
from collections import Counter

from tests.provider.storm import Storm

EPISODE = 250


def test_no_storm_of_faults_breaks_a_promise(caplog):
    caplog.set_level(logging.CRITICAL)
    steps = int(os.environ.get("SPILLWAY_FAULT_STEPS", "1000"))
    first = int(os.environ.get("SPILLWAY_FAULT_SEED", "0"))
    counts = Counter()
    for seed in range(first, first + -(-steps // EPISODE)):
        storm = Storm(seed)
        try:
            for _ in range(EPISODE):
                storm.step()
            storm.settle()
        except Exception as error:
            error.add_note(f"SPILLWAY_FAULT_SEED={seed} SPILLWAY_FAULT_STEPS={EPISODE} repeats this")
            raise
        counts += storm.counts + Counter(calls=len(storm.cloud.calls))
    print(dict(counts))
    assert counts["applied"] > steps / 100, "the storm was so bad that nothing was tested"
