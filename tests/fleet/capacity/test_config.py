from pathlib import Path

import pytest
import yaml

from fleet.config import text
from fleet.config.pools import CLASSES
from fleet.core.document import ConfigError
from fleet.core.quantity import show_seconds

EXAMPLES = Path(__file__).parents[3] / "docs" / "examples"
POOL = "project: p\npools:\n  - name: burst\n    kind: elastic\n    max: 9\n    migs: [us-central1-a/b]\n"


def complaint(lines):
    with pytest.raises(ConfigError) as caught:
        text.parse((POOL + lines).encode())
    return str(caught.value)


@pytest.mark.parametrize("name", [*filter(None, CLASSES), "online-growth"])
def test_each_class_has_a_valid_example(name):
    config = text.parse((EXAMPLES / f"{name}.yaml").read_bytes())
    assert {pool.workload_class for pool in config.pools if pool.elastic} == {name.split("-")[0]}


@pytest.mark.parametrize("name", CLASSES)
def test_the_manual_gives_each_class_its_true_defaults(name):
    idle, cooldown, budget, thrift, _ = CLASSES[name]
    cells = [
        f"`{name}`" if name else "none",
        show_seconds(idle),
        show_seconds(cooldown),
        f"{budget.value:.0%}",
    ]
    assert f"| {' | '.join(cells)} | {thrift:g} |" in (EXAMPLES.parent / "capacity.md").read_text()


def test_the_online_example_keeps_room_for_one_step_of_its_hpa():
    (entry,) = text.parse((EXAMPLES / "online.yaml").read_bytes()).headroom
    deployment, hpa = yaml.safe_load_all((EXAMPLES / "online-workload.yaml").read_bytes())
    steps = {each["type"]: each["value"] for each in hpa["spec"]["behavior"]["scaleUp"]["policies"]}
    assert entry.deployment == "{namespace}/{name}".format(**deployment["metadata"])
    assert steps == {"Percent": entry.pods.value * 100, "Pods": entry.min}


@pytest.mark.parametrize(
    ("typed", "basis", "value"),
    [
        ("2", "count", 2),
        ("12.5 %", "share", 0.125),
        ("1 per 16 cores", "cores", 1 / 16),
        ("2 per node", "nodes", 2),
        ("50% of growth", "growth", 0.5),
    ],
)
def test_pods_may_be_written_in_each_form(typed, basis, value):
    (entry,) = text.parse(f"{POOL}headroom: [{{name: a, cpu: 1, pods: {typed}}}]".encode()).headroom
    assert entry.pods[:2] == (basis, value)


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ("cpu: 1, pods: 0.2", "write it like 2, 20%"),
        ("cpu: 1, pods: -1", "not a number of pods"),
        ("cpu: 1, pods: 1 per 0 nodes", "not a number of pods"),
        ("cpu: 1, pods: 1000000", "at most 5000"),
        ("pods: 2", "add cpu and memory, or deployment"),
        ("deployment: web, pods: 2", "default/web"),
        ("deployment: a/web, cpu: 1, pods: 2", "remove cpu"),
        ("cpu: 1, pods: 9%, min: 3, max: 2", "lower min or raise max"),
        ("cpu: 1, pods: 1, selector: {a b: c}", "not a node label"),
        ("cpu: 1, pods: 1}, {name: a, cpu: 2, pods: 1", "rename one"),
    ],
)
def test_bad_headroom_is_refused_with_a_remedy(entry, words):
    assert words in complaint(f"headroom: [{{name: a, {entry}}}]")


@pytest.mark.parametrize(
    ("window", "words"),
    [
        ('cron: "0 0 8 * * *", duration: 1h', "five fields"),
        ('cron: "0 25 * * *", duration: 1h', "bad hour"),
        ('cron: "0 0 30 2 *", duration: 1h', "bad day-of-month"),
        ('cron: "0 0 */31 2 1#2", duration: 1h', "never comes"),
        ('cron: "0 8 * * *", duration: 0', "never be open"),
        ('cron: "0 8 * * *", duration: 1h, lead: 2d', "over 24h"),
        ('cron: "0 8 * * *", duration: 1h, timezone: Berlin', "Europe/Berlin"),
        ('cron: "0 8 * * *", duration: 1h, timezone: Europe', "not a time zone"),
        ('cron: "0 8 * * *", duration: 1h, timezone: ""', "not a time zone"),
    ],
)
def test_a_bad_schedule_is_refused_with_a_remedy(window, words):
    assert words in complaint(f"    schedules: [{{min: 1, {window}}}]")


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        ("above: 80%, step: 1, target: 50%", "remove one"),
        ("above: 50%, target: 80%", "target below above"),
        ("above: 100%", "never pass"),
        ("above: 80%, step: 0", "at least 1"),
    ],
)
def test_a_rule_that_could_not_settle_is_refused(rule, words):
    assert words in complaint(f"    utilisation: {{{rule}}}")
