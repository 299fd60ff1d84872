"""The baselines of the public traces, on an invented one."""

import pytest

from benchmarks import traces
from simulator import invented
from simulator.engine import Simulation


@pytest.fixture
def trial(tmp_path, monkeypatch):
    monkeypatch.setattr(traces, "CACHE", tmp_path)
    curve = [(0.0, 0.5), (900.0, 1.5), (1800.0, 0.6), (3600.0, 0.6)]
    return Simulation(invented.deployments(curve, 1, 4, 70), traces.pools("taxi"))


def test_a_cached_baseline_outlives_a_change_of_the_model_only_when_asked(trial, monkeypatch):
    first = traces.baseline(traces.STOCK, trial)
    monkeypatch.setattr(traces, "run_policy", lambda *_: pytest.fail("run again"))
    assert traces.baseline(traces.STOCK, trial) == first
    monkeypatch.setattr(traces, "MODEL", "engine")
    assert traces.baseline(traces.STOCK, trial, stale=True) == first
    with pytest.raises(pytest.fail.Exception):
        traces.baseline(traces.STOCK, trial)


@pytest.mark.parametrize("peer", traces.FEW_MOVES)
def test_a_peer_held_to_fewer_moves_wastes_more(trial, peer, monkeypatch):
    monkeypatch.setattr("simulator.baselines.LONG_TIMES", (0.0, 3600.0))
    monkeypatch.setattr(traces, "MOVES_SEARCHED", (0, 1000))
    monkeypatch.setattr("simulator.baselines.LOW_THRESHOLDS", ())
    free, held = (traces.with_few_moves(peer, trial, moves) for moves in (1000, 0))
    assert free.moves > held.moves == 0
    assert free.waste < held.waste
