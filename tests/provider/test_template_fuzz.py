"""Our parsers give a sound value or a ValueError, whatever they are fed."""

import json
from contextlib import suppress

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from fleet.catalog.machines import Vm, machine_of, named_machine
from fleet.config.machines import Prices, Template
from fleet.config.migs import Mig, parse_mig
from fleet.core import quantity
from fleet.core.machine_types import parse_type
from fleet.core.resources import NOTHING
from provider.kube_env import MAX_LENGTH, KubeEnv
from provider.templates import node_bytes


def soup(*words):
    """Text that is mostly the parser's own vocabulary, so that it gets past the first check."""
    return st.lists(st.sampled_from(words) | st.text(max_size=2), max_size=12).map("".join)


NUMBERS = soup(
    *["0", "1", "9", ".", "e", "E", "+", "-", "m", "Ki", "Gi", "h", "s", "ms", "%", "99", "٣", "²"],
    " ",
    "9" * 29,
)
NAMES = ["cpu", "memory", "pods", "ephemeral-storage", "memory.available", "nodefs.available", "a/b"]
PAIRS = st.lists(st.tuples(st.sampled_from(NAMES), NUMBERS).map("=".join)).map(",".join)
KEYS = [
    "node_labels",
    "kube_reserved",
    "evictionHard",
    "extended_resources",
    "ephemeral_storage_local_ssd_count",
    "os",
]
VARIABLES = st.dictionaries(st.sampled_from(KEYS), PAIRS | NUMBERS).map(
    lambda found: json.dumps({"AUTOSCALER_ENV_VARS": ";".join(map("=".join, found.items()))})
)
YAML = soup(
    "NODE_TAINTS: ", "NODE_LABELS: ", "a=b", ":NoSchedule", *"\n,[]{}'\"?|", "&a ", "*a", "!!int ", "\\U"
)


@settings(max_examples=300)
@given(VARIABLES | YAML)
@example('NODE_LABELS: "a=\\ud800"')
@example('NODE_LABELS: "\\UFFFFFFFF"')
@example("AUTOSCALER_ENV_VARS: evictionHard=nodefs.available=999999999999999e99%")
def test_kube_env_gives_a_sound_node_or_is_refused(text):
    try:
        env = KubeEnv(text)
        taints = env.taints()
    except ValueError:
        return
    machine = machine_of(Vm(parse_type("e2-medium")), env.kubelet(taints), Template(), Prices(), None)
    assert machine.capacity.holds(machine.allocatable)
    assert machine.allocatable.holds(NOTHING)
    assert machine.allocatable.pods > 0
    assert node_bytes("group", machine)


def test_kube_env_past_its_limit_is_refused():
    with pytest.raises(ValueError, match="longer than 256 KiB"):
        KubeEnv("A: " + "b" * MAX_LENGTH)


def test_yaml_aliases_are_not_expanded():
    lines = [f"k{n + 1}: &k{n + 1} [{', '.join([f'*k{n}'] * 9)}]" for n in range(30)]
    env = KubeEnv("\n".join(["k0: &k0 x", *lines, "NODE_LABELS: *k30"]))
    assert env.kubelet(()).labels == {}


@settings(max_examples=300)
@given(NUMBERS)
def test_quantities_agree_with_each_other_or_are_refused(text):
    with suppress(ValueError):
        assert 0 <= quantity.seconds(text) < float("inf")
    with suppress(ValueError):
        assert quantity.whole(text) == -(-quantity.millis(text) // 1000) >= 0


@given(st.integers(0, 10**12))
def test_quantities_are_exact(number):
    assert quantity.millis(f"{number}m") == quantity.millis(f"{number}e-3") == number
    assert quantity.whole(f"{number}.5Ki") == number * 1024 + 512
    assert quantity.seconds(quantity.show_seconds(number)) == number


@settings(max_examples=300)
@given(
    soup("us-central1", "-a", "/", "web", "zones/", "/instanceGroups/", "projects/p/", "..", "?", "\n", "%2F")
)
@example("us-central1-a/web\n")
def test_a_mig_name_is_safe_in_a_url_or_is_refused(text):
    try:
        mig = parse_mig(text)
    except ValueError:
        return
    assert parse_mig(mig.id) == mig._replace(project="")
    assert set(mig.location + mig.name) <= set("abcdefghijklmnopqrstuvwxyz0123456789-")


@given(
    st.from_regex(r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?", fullmatch=True),
    st.sampled_from([("zones", "us-central1-a"), ("regions", "northamerica-northeast2")]),
)
def test_a_mig_url_gives_back_its_parts(name, place):
    scope, location = place
    url = f"https://www.googleapis.com/compute/v1/projects/p/{scope}/{location}/instanceGroupManagers/{name}"
    assert parse_mig(url) == Mig(location, name, "p")
    assert parse_mig(url).regional == (scope == "regions")


@given(
    st.from_regex(
        r"(e2|n1|g2|g4|a3|c4d|m2|x9)-(standard|custom|highgpu|megamem)-([0-9]{1,5}|micro)"
        r"(g|-lssd|-[0-9]{1,9}(-ext)?)?",
        fullmatch=True,
    )
)
def test_a_type_name_gives_a_priced_machine_or_is_refused(name):
    try:
        machine = named_machine(name)
    except ValueError:
        return
    assert machine.price > 0
    assert machine.capacity.holds(machine.allocatable)
    assert machine.allocatable.holds(NOTHING)
