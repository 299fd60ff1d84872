"""What is paid for already is used first, and handed back last."""

from testkit import S


def test_a_batch_fills_the_reservation_and_the_commitment_and_a_scale_in_returns_the_rest(world):
    (reserved,) = world.elastic("reserved", S.but(type="n2d-standard-4", price=0.17))
    world.elastic("committed", S.but(type="n2-standard-4", price=0.2))
    world.elastic("cheap", S)
    held = world.cloud.add_reservation(reserved, "n2d-standard-4", 2)
    world.cloud.add_mig("us-central1-b/database", "n2-standard-8", 1)
    world.start(commitments=[{"region": "us-central1", "family": "n2", "cores": 12, "memory": "48Gi"}])

    def sizes():
        return [world.size(pool) for pool in ("reserved", "committed", "cheap")]

    world.deploy("web", 5, cpu="3")
    world.until(lambda: world.running("web") == 5)
    assert (sizes(), held.in_use) == ([2, 1, 2], 2)

    world.loops(2)
    world.scale("web", 3)
    world.until(lambda: sum(sizes()) == 3)
    world.loops(3)
    assert (sizes(), len(world.created()), world.moves()) == ([2, 1, 0], 5, [])
