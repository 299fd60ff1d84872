"""The pause, rolls and Spot's share, with the real autoscaler."""

from testkit import S
from tests.e2e.scenes import add_a_fixed_replica, code, pods_on


def run(world, *words):
    return world.replica.command(*words).stdout


def test_a_pause_outlasts_a_restart_and_stops_moves_alone(world):
    world.elastic("burst", S, size=1)
    world.deploy("web", 1, cpu="1")
    world.until(lambda: world.ready("web") == 1)
    (used,), original = world.nodes(), pods_on(world, world.nodes())
    add_a_fixed_replica(world, "web")
    world.replica.write_config()
    assert "paused until" in run(world, "pause", "--for", "1h")

    world.start()
    world.deploy("big", 1, cpu="3500m")
    world.until(lambda: world.running("big") == 1)
    world.replica.spillway.kill()
    world.replica.start_spillway()
    world.scale("big", 0)
    world.until(lambda: world.size("burst") == 1)
    assert (code(world, used), pods_on(world, [used])) == ("paused", original)
    assert "Paused" in run(world, "status")

    run(world, "resume")
    world.until(lambda: code(world, used) != "paused", 10)
    world.until(lambda: world.size("burst") == 0 and world.ready("web", "base") == 2, 300)


def test_a_new_template_is_rolled_out_one_node_at_a_time_with_no_gap(world):
    world.elastic("burst", S, size=2, roll=True, max=3)
    for app in ("web", "wiki"):
        world.deploy(app, 1, cpu="3")
    world.until(lambda: world.ready() == 2)
    old, counts = set(world.nodes()), [world.watch_ready(app) for app in ("web", "wiki")]
    world.start()

    world.change_template("burst", S.but(labels={"image": "new"}))
    world.until(lambda: "current template" in run(world, "status"))
    world.until(lambda: set(world.deleted()) == old and world.ready() == 2, 300)
    world.loops(3)

    assert [count.least for count in counts] == [1, 1]
    assert [bool(write.created) for write in world.cloud.writes] == [True, False, True, False]
    assert "Out of date" not in run(world, "status")


def test_spot_gets_its_share_of_a_batch_and_pods_that_need_it_get_more(world):
    world.elastic("standard", S)
    world.elastic("spot", S.but(spot=True, labels={"spot": "yes"}))
    world.start(limits={"spot": "70%"})

    world.deploy("web", 4, cpu="3")
    world.until(lambda: world.running("web") == 4)
    assert (world.size("standard"), world.size("spot")) == (2, 2)

    world.deploy("cheap", 3, cpu="3", nodeSelector={"spot": "yes"})
    world.until(lambda: world.running("cheap") == 3)
    assert (world.size("standard"), world.size("spot")) == (2, 5)
