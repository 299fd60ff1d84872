import json

import pytest

CONFIG = """\
project: acme
pools:
  - name: batch  # Jobs run here.
    kind: elastic
    min: 0
    max: 20
    class: batch
    migs: [us-central1-a/batch-a]
    template: {machine_type: e2-standard-32, labels: {team: ml}}

# The rest.
limits: {nodes: 100}
"""


@pytest.fixture
def jobs(tmp_path):
    """The words for jobs of 16 cores on machines of 32, of which each holds only one."""
    (tmp_path / "jobs.csv").write_text("start,end,cpu,memory\n" + "0,7200,16,32Gi\n" * 4)
    (tmp_path / "today.yaml").write_text(CONFIG)
    return "--trace", "jobs.csv", "-c", "today.yaml"


@pytest.fixture
def recommend(spillway):
    def run(*words):
        result = spillway("recommend", "--json", *words)
        assert result.exit_code == 0, result.stderr
        return json.loads(result.stdout)

    return run
