import json

import pytest


@pytest.fixture
def assess(spillway, tmp_path):
    """Assesses a SavedCluster, and returns the JSON."""

    def run(cluster, *words):
        result = spillway("assess", "--snapshot", cluster.save(tmp_path / "saved.json"), "--json", *words)
        assert result.exit_code == 0, result.stderr
        return json.loads(result.stdout)

    return run
