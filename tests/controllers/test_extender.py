"""The scheduler extender: its decisions, and its HTTP contract."""

import io
from collections import Counter

import aiohttp
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from controllers.extender import MAX_BODY, MAX_NODES, Extender
from fleet.core.address import Address
from fleet.core.constraints import SYSTEM_PRIORITY
from fleet.load.scoring import TOP, Ranker, spread
from fleet.model.nodes import NodeInfo
from fleet.tuning import CLAIM_LIFE
from testkit.builders import pod, template
from tests.fleet.load.room import START, Room


def ranker_of(room, ranker=None):
    ranker, hot_nodes = ranker or Ranker(), room.assess()
    ranker.update(room.snapshot(room.now), hot_nodes, room.now)
    return ranker


def with_nodes(levels, pool="base", **settings):
    room = Room(**settings)
    for name, cpu in levels.items():
        room.add(pool, cpu, name=name)
    return room


def schedule(ranker, each, names):
    admitted = ranker.admit(each, names, START)
    scores = ranker.rank(each, admitted, START) if admitted[1:] else [0]
    return admitted[scores.index(max(scores))]


def test_spread_is_volcanos_score():
    assert spread(0.77, 0.3, 1, 1) == pytest.approx(0.465)
    assert spread(0.5, 0.2, 3, 1) == pytest.approx(0.575)


@pytest.mark.parametrize(("strategy", "order"), [("spread", "abc"), ("pack", "bac")])
def test_strategies_order_nodes_and_put_busy_ones_last(strategy, order):
    room = with_nodes({"a": 0.1, "b": 0.6, "c": 0.8}, extender={"strategy": strategy})
    scores = dict(zip("abc", ranker_of(room).rank(pod(template("100m")), "abc", START), strict=True))
    assert scores[order[0]] > scores[order[1]] > scores[order[2]] == 0


@pytest.mark.parametrize(("weights", "best"), [({"cpu_weight": 5}, "b"), ({"memory_weight": 5}, "a")])
def test_weights_decide_between_cpu_and_memory(weights, best):
    room = Room(extender=weights)
    room.add("base", 0.6, memory=0.1, name="a")
    room.add("base", 0.1, memory=0.6, name="b")
    assert schedule(ranker_of(room), pod(template("100m")), "ab") == best


@pytest.mark.parametrize(("fixed_first", "best"), [(True, "a"), (False, "b")])
def test_fixed_pools_come_first(fixed_first, best):
    room = with_nodes({"a": 0.65})
    room.add("burst", 0.0, name="b")
    room.settings["features"] = {"fill_fixed_first": fixed_first}
    assert schedule(ranker_of(room), pod(template("100m")), "ab") == best


@pytest.mark.parametrize("strategy", ["spread", "pack"])
def test_a_burst_is_counted_before_the_cluster_view_shows_it(strategy):
    ranker = ranker_of(with_nodes({"a": 0.55, "b": 0.05}, extender={"strategy": strategy}))
    assert Counter(schedule(ranker, pod(template("400m")), "ab") for _ in range(7)) == {"a": 1, "b": 6}


def test_a_pod_counts_once_however_often_it_is_asked_about_or_seen():
    room, first = with_nodes({"a": 0.1, "b": 0.69}), pod(template(1))
    ranker = ranker_of(room)
    assert [schedule(ranker, first, "ab") for _ in range(5)] == ["a"] * 5
    room.nodes["a"] = NodeInfo(room.nodes["a"].node, (replace(first, node="a", scheduled=START),))
    assert ranker_of(room, ranker).admit(pod(template(1)), "ab", START) == ["a"]


def test_a_pod_counts_where_the_scheduler_really_put_it():
    ranker, first = ranker_of(with_nodes({"a": 0.55, "b": 0.05})), pod(template("400m"))
    assert schedule(ranker, first, "ab") == "b"
    ranker.correct({first.uid: replace(first, node="a")}.get)
    assert [schedule(ranker, pod(first.template), "ab") for _ in range(6)] == ["b"] * 6
    assert ranker.admit(pod(template("100m", app="small")), "ab", START) == ["a", "b"]


def test_a_pod_that_never_lands_stops_counting():
    room = with_nodes({"a": 0.1, "b": 0.3})
    room.wait(template(2))
    ranker = ranker_of(room)
    schedule(ranker, room.cluster_fields["pending"][0], "ab")
    room.now += CLAIM_LIFE - 1
    assert ranker_of(room, ranker).admit(pod(template(1)), "ab", START) == ["b"]
    room.now += 2
    assert ranker_of(room, ranker).admit(pod(template(1)), "ab", START) == ["a", "b"]


def test_when_every_node_is_busy_the_least_busy_passes():
    ranker = ranker_of(with_nodes({"a": 0.95, "b": 0.75, "c": 0.85}))
    assert ranker.admit(pod(template("500m")), "abc", START) == ["b"]


@pytest.mark.parametrize(
    ("settings", "traits"),
    [({"mode": "soft"}, {}), ({}, {"kind": "DaemonSet"}), ({}, {"priority": SYSTEM_PRIORITY})],
)
def test_the_filter_spares_soft_mode_and_system_pods(settings, traits):
    ranker = ranker_of(with_nodes({"a": 0.95, "b": 0.1}, **settings))
    assert ranker.admit(pod(template(1, **traits)), "ab", START) == ["a", "b"]


def test_a_node_without_metrics_is_never_refused():
    room = with_nodes({"a": 0.1})
    room.node("base", template("3800m"), name="b")
    assert ranker_of(room).admit(pod(template("100m")), "abz", START) == ["a", "b", "z"]


@given(
    st.dictionaries(st.sampled_from("abcde"), st.tuples(st.booleans(), st.floats(0, 1.1), st.floats(0, 1))),
    st.lists(st.sampled_from("abcdez"), min_size=1, unique=True),
    st.lists(st.integers(0, 5000), max_size=8),
    st.sampled_from(["spread", "pack"]),
)
def test_some_node_always_passes_and_scores_stay_in_range(nodes, names, requests, strategy):
    room = Room(extender={"strategy": strategy})
    for name, (elastic, cpu, memory) in nodes.items():
        room.add("burst" if elastic else "base", cpu, template(1), memory=memory, name=name)
    ranker = ranker_of(room)
    for cpu in requests:
        each = pod(template(f"{cpu}m", app="new"))
        assert set() < set(ranker.admit(each, names, START)) <= set(names)
        assert all(0 <= score <= TOP for score in ranker.rank(each, names, START))


POD = {"metadata": {"uid": "1"}, "spec": {"containers": [{"resources": {"requests": {"cpu": "100m"}}}]}}
CALL = {"Pod": POD, "Nodes": None, "NodeNames": ["a", "b"]}


@pytest.fixture
async def served():
    room = with_nodes({"a": 0.77, "b": 0.01})
    hot_nodes = room.assess()
    room.latest = room.snapshot(START), hot_nodes
    extender = Extender(lambda: room.latest, clock=lambda: room.now)
    async with (
        extender.serving(Address("127.0.0.1", 0)) as port,
        aiohttp.ClientSession(f"http://127.0.0.1:{port}") as client,
    ):

        async def post(verb, **body):
            async with client.post(f"/{verb}", **body) as reply:
                return await reply.json() if reply.ok else (reply.status, await reply.text())

        yield post, room


async def test_it_answers_in_the_schedulers_format(served):
    post, _ = served
    refused = {"FailedAndUnresolvableNodes": {"a": "too busy by real load"}}
    assert await post("filter", json=CALL) == refused | {"NodeNames": ["b"]}
    assert await post("prioritize", json=CALL) == [
        {"Host": "a", "Score": 0},
        {"Host": "b", "Score": 10},
    ]
    nodes = [{"metadata": {"name": name}, "status": {"phase": "kept"}} for name in "ab"]
    whole = CALL | {"NodeNames": None, "Nodes": {"items": nodes}}
    assert await post("filter", json=whole) == refused | {"Nodes": {"items": nodes[1:]}}


@pytest.mark.parametrize("trouble", ["no view", "old view", "odd pod"])
async def test_when_blind_every_node_passes(served, trouble):
    post, room = served
    room.latest = None if trouble == "no view" else room.latest
    room.now += 61 * (trouble == "old view")
    call = CALL | ({"Pod": {"spec": {"overhead": {"cpu": "lots"}}}} if trouble == "odd pod" else {})
    assert (await post("filter", json=call))["NodeNames"] == ["a", "b"]
    assert await post("prioritize", json=call) == []


@pytest.mark.parametrize(
    "body",
    [b"", b"\xff", b"[]", b"{}", b'{"Pod":{},"NodeNames":[1]}', b'{"Pod":' + b"[" * 10**5],
    ids=["empty", "binary", "list", "no pod", "odd name", "deep"],
)
async def test_a_malformed_call_is_refused(served, body):
    status, text = await served[0]("filter", data=body)
    assert (status, text.startswith("not a scheduler's extender call")) == (400, True)


async def test_calls_past_the_limits_are_refused(served):
    post, _ = served
    status, text = await post("filter", data=io.BytesIO(bytes(MAX_BODY + 1)))
    assert (status, "nodeCacheCapable" in text) == (413, True)
    assert (await post("filter", json=CALL | {"NodeNames": ["a"] * (MAX_NODES + 1)}))[0] == 400
    assert (await post("filter", json=CALL))["NodeNames"] == ["b"]
