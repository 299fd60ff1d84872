from simulator.pace import runs_for
from simulator.trace import Trace
from simulator.typical import typical
from tests.simulator.histories import Story
from tests.simulator.scenarios import row


def test_the_typical_run_is_nearest_to_the_mean_and_the_dearer_of_two():
    assert typical([1.22, 1.22, 1.32, 1.32, 1.17], float) == 1.22
    assert typical([1.48, 1.63], float) == typical([1.63, 1.48], float) == 1.63


def test_a_small_history_runs_with_several_seeds_and_a_csv_trace_with_one(monkeypatch):
    story = Story()
    story.pod(story.template("web", 1), story.node("main"))
    simulation, costs = story.simulation(), [9.0, 1.0, 2.0, 4.0, 3.0]
    outcome = story.actual().outcome
    monkeypatch.setattr(
        type(simulation), "run", lambda self, *_: type(outcome)(**vars(outcome) | {"cost": costs[self.seed]})
    )
    assert (simulation.typical(None).cost, simulation.seed) == (4.0, 0)
    assert runs_for(Trace((row(0, 60, 1),))) == 1
