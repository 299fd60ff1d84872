"""A batch of unlike pods is bought for once, and the stock scheduler packs Jobs."""

from fleet.core import marks
from testkit import L
from tests.e2e.scenes import events, only_on, pods_on, taints


def test_a_batch_of_unlike_pods_is_bought_for_once(world):
    """Left alone, the autoscaler buys a node whenever it deals the small pods out before the large one."""
    world.elastic("large", L, max=20)
    world.cloud.boot_time = 30
    world.deploy("big", 1, cpu="15", memory="100Mi")
    world.deploy("small", 30, cpu="1", memory="100Mi")
    world.until(lambda: len(world.pods(phase="Pending")) == 31)
    world.start()
    world.until(lambda: world.nodes())
    assert len(world.created()) == 3

    # The scheduler may deal them out badly too, and then the large pod does get another node.
    world.until(lambda: world.running() == 31)
    assert len(world.created()) <= 4


def test_a_job_of_any_size_goes_to_the_fullest_node_that_has_room(world):
    world.elastic("large", L, size=3, min=3, max=3)
    nodes = full, half, emptiest = sorted(world.nodes())
    for node, cores in zip(nodes, (("7", "7"), ("7", "1"), ("1",)), strict=True):
        with only_on(world, node):
            for number, cpu in enumerate(cores):
                world.job(f"{node}-{number}", cpu=cpu, memory="100Mi")
            world.until(lambda node=node, cores=cores: len(pods_on(world, [node])) == len(cores))
    world.start()
    steering = [taint.key for taint in marks.STEERING]
    world.until(lambda: [taints(world, node) for node in nodes] == [[], steering[:1], steering])

    for name, cpu, home in (("large", "7", half), ("small", "1", full)):
        world.job(name, cpu=cpu, memory="100Mi")
        world.until(lambda name=name: world.running(name))
        assert pods_on(world, [home], name)
    assert len(pods_on(world, [emptiest])) == 1


def test_gpu_pods_get_their_nodes_once_and_without_the_autoscalers_wait(world):
    kind = L.but(type="n1-standard-16", gpus={"nvidia-tesla-t4": 1}, price=1.1)
    world.elastic("gpu", kind)
    world.cloud.boot_time = 35
    world.start()
    asks = {"limits": {"nvidia.com/gpu": "1"}}
    tolerant = [{"key": "nvidia.com/gpu", "operator": "Exists"}]
    world.deploy(
        "train", 2, containers=[{"name": "a", "image": "a", "resources": asks}], tolerations=tolerant
    )
    world.until(lambda: world.running() == 2)
    world.loops(2)
    assert len(world.created()) == 2
    assert "ScaleUpToNodeGroupMinSize: final scale-up plan" in world.replica.autoscaler.log
    assert "Ordered at once for GPU pod default/train-" in events(world, "HeadStart").popitem()[1]
