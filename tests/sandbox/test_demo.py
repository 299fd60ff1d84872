import json
import subprocess

from testkit.launch import SPILLWAY


def demo(folder, *arguments):
    result = subprocess.run(
        [SPILLWAY, "demo", *arguments], cwd=folder, capture_output=True, text=True, timeout=300
    )
    assert (result.returncode, result.stderr, list(folder.iterdir())) == (0, "", [])
    return result.stdout


def test_the_demo_grows_falls_back_stops_at_the_limit_and_shrinks(tmp_path):
    events = json.loads(demo(tmp_path, "--json"))
    settled = [event for event in events if event["kind"] == "settled"]
    assert [(*event["pools"].values(), event["pending"]) for event in settled] == [
        (2, 0, 0, 0, 0),
        (2, 1, 0, 0, 0),
        (2, 1, 1, 0, 0),
        (2, 1, 2, 1, 1),
        (2, 0, 0, 0, 0),
    ]
    assert [event["text"] for event in events if event["kind"] == "failed"] == ["RESOURCE_POOL_EXHAUSTED"]
    assert sum(event["kind"] == "refused" for event in events) == 2
    assert settled[-1]["elastic_cost_per_hour"] == 0


def test_every_purchase_is_shown_with_its_price(tmp_path):
    purchases = [line for line in demo(tmp_path).splitlines() if line.startswith("  buy")]
    assert len(purchases) == 5
    assert all("$" in line for line in purchases)
