"""BestOptions, through gRPC."""

import asyncio
import itertools
import logging
import threading

import grpc
import pytest

from expander import server, service
from expander.offers import read_offers
from expander.service import Expander
from fleet.core.quantity import MIB
from fleet.core.resources import Resources
from fleet.cost.objective import Valuation
from fleet.plan import ProviderPolicy
from fleet.scheduling.allocatable import next_nodes
from fleet.state import State
from protos import kube_pb2
from protos.expander_pb2 import BestOptionsRequest, Option
from protos.objects import pod_bytes
from provider.templates import node_bytes
from testkit.builders import L, M, S, World, machine


def expander(world, policy=None, **more):
    return Expander(lambda: (world.config, world.group_list(), policy or ProviderPolicy()), **more)


def ask(world, pods, pools=None, wire="new", nodes=None):
    """One node of each pool, for the same pods."""
    pod_fields = {"old": ["pod"], "new": ["podBytes"], "both": ["pod", "podBytes"]}[wire]
    return BestOptionsRequest(
        options=[
            Option(nodeGroupId=world.group_id(pool), nodeCount=1, **dict.fromkeys(pod_fields, pods))
            for pool in pools or world.pools
        ],
        **{"nodeMap" if wire == "old" else "nodeBytesMap": nodes or {}},
    )


def cores(count, uid="a"):
    return pod_bytes(uid, {"cpu": count * 1000})


async def answer(stub, request):
    reply = await stub.BestOptions(request, timeout=30)
    return [option.nodeGroupId.partition("/")[2] for option in reply.options]


@pytest.fixture
def world():
    return World().pool("m", M).pool("s", S)


@pytest.mark.parametrize("wire", ["old", "new", "both"])
async def test_three_cores_get_the_four_core_node(serve, world, wire, caplog):
    caplog.set_level(logging.INFO)
    seen = []
    chooser = expander(world, observer=seen.append)
    assert await answer(await serve(chooser), ask(world, [cores(3)], wire=wire)) == ["s"]
    (decision,) = seen
    assert [score.pods for score in decision.choice.scores] == [1, 1]
    assert (list(chooser.decisions), chooser.calls) == (seen, {"chosen": 1})
    assert decision.choice.reason in caplog.text


async def test_the_cheaper_of_two_equal_shapes_in_any_order(serve):
    world = World().pool("dear", machine(8, 32, 0.40)).pool("fair", M).pool("large", L)
    stub = await serve(expander(world))
    for pools in itertools.permutations(world.pools):
        assert await answer(stub, ask(world, [cores(6)], pools)) == ["fair"]


async def test_zones_even_out_though_real_nodes_report_less(serve):
    world = World()
    for zone in "abc":
        world.pool(zone, S, zone=f"us-central1-{zone}")
    observed = S.allocatable.minus(Resources(memory=410 * MIB))
    world.node("a", allocatable=observed)
    world.node("a", allocatable=observed)
    corrected = next_nodes(world.snapshot(10_000), State())
    assert corrected.by_group[world.group_id("a")].free == observed
    stub = await serve(expander(world, ProviderPolicy(valuation=Valuation(corrected))))
    for _ in range(4):
        (pool,) = await answer(stub, ask(world, [cores(3)]))
        world.node(pool)
    assert [group.target for group in world.group_list()] == [2, 2, 2]


async def test_eighty_megabytes_are_answered_with_an_id_alone(serve):
    world = World()
    for index in range(10):
        world.pool(f"p{index}", machine(16, 64, 1 - index / 100))
    padding = kube_pb2.Pod(metadata=kube_pb2.ObjectMeta(annotations={"note": "x" * 4096})).SerializeToString()
    request = ask(world, [cores(1, f"pod-{n}") + padding for n in range(2000)])
    assert request.ByteSize() > 80e6
    reply = await (await serve(expander(world))).BestOptions(request)
    assert list(reply.options) == [Option(nodeGroupId=world.group_id("p9"))]


async def test_a_request_past_the_limit_is_refused_and_the_next_is_served(serve, world, monkeypatch):
    monkeypatch.setattr(server, "MAX_REQUEST_BYTES", 1000)
    stub = await serve(expander(world))
    with pytest.raises(grpc.aio.AioRpcError) as caught:
        await answer(stub, ask(world, [b"x" * 1000]))
    assert caught.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
    assert await answer(stub, ask(world, [cores(3)])) == ["s"]


@pytest.mark.parametrize("wire", ["old", "new"])
async def test_without_prices_the_node_map_gives_plain_waste(serve, wire):
    world = World().pool("big", None).pool("small", None)
    nodes = {world.group_id("big"): node_bytes("big", M), world.group_id("small"): node_bytes("small", S)}
    assert await answer(await serve(expander(world)), ask(world, [cores(3)], None, wire, nodes)) == ["small"]


async def test_forbidden_options_give_an_empty_reply_and_one_record(serve):
    world = World().pool("base", S, kind="fixed").pool("spot", S)
    world.groups["spot"]["ban"] = "out of stock"
    chooser = expander(world)
    stub = await serve(chooser)
    for _ in range(3):
        assert await answer(stub, ask(world, [cores(3)])) == []
    (decision,) = chooser.decisions
    assert "out of stock" in decision.choice.reason
    assert chooser.calls == {"vetoed": 3}


def broken(*_):
    raise ZeroDivisionError("a fault")


async def test_a_fault_passes_the_elastic_options_on(serve, world, monkeypatch):
    monkeypatch.setattr(service, "choose", broken)
    chooser = expander(world.pool("base", S, kind="fixed"))
    assert await answer(await serve(chooser), ask(world, [cores(3)])) == ["m", "s"]
    assert chooser.calls == {"fault": 1}
    assert "ZeroDivisionError" in chooser.decisions[0].choice.reason


async def test_a_broken_view_or_observer_blocks_nothing(serve, world):
    request = ask(world, [cores(3)])
    assert await answer(await serve(Expander(broken)), request) == ["m", "s"]
    assert await answer(await serve(expander(world, observer=broken)), request) == ["s"]


async def test_an_odd_pod_or_node_does_not_stop_the_choice(serve, world):
    odd = [b"\xff\xff", cores(1, "b").replace(b"1000m", b"lots!"), b""]
    request = ask(world, [*odd, cores(3)], nodes={world.group_id("s"): b"\xff"})
    assert await answer(await serve(expander(world)), request) == ["s"]


def test_pods_without_a_uid_are_each_counted(world):
    first, second = read_offers(ask(world, [cores(1, "")] * 3))
    assert list(first.pods.values()) == [Resources(cpu=1000, pods=1)] * 3
    assert first.pods == second.pods


async def test_what_is_not_a_request_is_an_error_and_not_a_veto(serve, world):
    stub = await serve(expander(world))
    with pytest.raises(grpc.aio.AioRpcError) as caught:
        await stub.channel.unary_unary("/grpcplugin.Expander/BestOptions")(b"\xff\xff")
    assert caught.value.code() == grpc.StatusCode.INVALID_ARGUMENT


async def test_the_event_loop_runs_while_a_choice_is_made(serve, world):
    loop, loop_ran = asyncio.get_running_loop(), threading.Event()

    def view():
        loop.call_soon_threadsafe(loop_ran.set)
        assert loop_ran.wait(10)
        return world.config, world.group_list(), ProviderPolicy()

    assert await answer(await serve(Expander(view)), ask(world, [cores(3)])) == ["s"]
