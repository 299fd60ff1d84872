from controllers.stranded import Stranded
from testkit.builders import S, World, pod, template
from testkit.run import Run


def test_a_workload_gets_one_notice_from_when_its_pods_have_waited_until_they_go():
    world, stranded = World().pool("small", S), Stranded()
    run, huge = Run(world), template(12)
    pods = [pod(of, unschedulable=True, created=run.now) for of in (huge, huge, huge, template(1, app="api"))]

    def notices(seconds, *pending):
        world.cluster_fields["pending"] = pending
        run.wait(seconds)
        stranded.look(world.snapshot(run.now), run.plan)
        return [each.message for each in stranded.notices]

    assert notices(1, *pods) == []
    assert notices(5, *pods) == [
        f"No pool can take pod {min(each.key for each in pods[:3])} or 2 more of ReplicaSet default/web. "
        "small: the pod asks for 12 CPU, and an empty node offers 3.9."
    ]
    assert notices(1, pods[3]) == []
