import os

from testkit.differential import runner

CASES = int(os.environ.get("SPILLWAY_SCHEDULER_CASES", "150"))
SEED = os.environ.get("SPILLWAY_SCHEDULER_SEED", "0")


def test_the_model_allows_exactly_the_nodes_that_the_real_scheduler_does(api_server):
    cases = runner.compare(api_server, SEED, CASES)
    print(runner.summary(cases))

    wrong = [str(case) for case in cases if not case.agrees]
    assert not wrong, "\n\n".join(wrong)
    assert 0.25 < sum(bool(case.theirs) for case in cases) / CASES < 0.75
