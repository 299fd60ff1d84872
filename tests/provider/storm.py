"""A seeded storm of autoscaler calls, faults, outside changes, reloads and restarts, and its referee."""

import json
import random
from collections import Counter, defaultdict, deque
from contextlib import suppress
from typing import NamedTuple

from fleet.plan import ProviderPolicy
from provider.core import Target
from provider.refusals import Refused
from provider.registrations import Sighting
from sandbox.emulator import InProcess
from tests.provider.rig import BASE, A, B, C, Rig, config_of, elastic, fixed

STALE = 30
"""The oldest that a listing can be."""
POOLS = {"burst": (A, B), "spare": (C,)}
POOL_OF = {mig: pool for pool, migs in POOLS.items() for mig in migs}
FAULTS = (
    *("rate_limit", "denied", "internal", "unavailable", "lost_request", "lost_reply", "late_error"),
    *("slow_reply", "slow_operation", "failed_operation"),
)


class Accepted(NamedTuple):
    kind: str
    mig: str
    at: float
    known: frozenset
    """The VMs that the provider counted in the pool just before."""
    life: int


class Wire(InProcess):
    """Lets the world move on while a reply is on its way, and replays old listings out of order."""

    def __init__(self, cloud, storm):
        super().__init__(cloud)
        self.storm, self.history = storm, defaultdict(lambda: deque(maxlen=30))
        self.handle, self.api.handle = self.api.handle, self.answer

    def answer(self, verb, url, body):
        storm = self.storm
        if "createInstances" in url or "deleteInstances" in url:
            storm.check_request(url, json.loads(body))
        reply = self.handle(verb, url, body)
        if reply.status == 200 and ("listManagedInstances" in url or "aggregated" in url):
            self.history[url].append((storm.now, reply))
            if storm.now < storm.stale_until:
                reply = storm.random.choice([old for at, old in self.history[url] if storm.now - at < STALE])
        storm.meanwhile()
        return reply


class Log(list):
    def __init__(self, check):
        super().__init__()
        self.append = check


class Storm(Rig):
    def __init__(self, seed):
        self.random = pick = random.Random(seed)
        super().__init__(
            lambda cloud: Wire(cloud, self),
            boot_time=pick.choice((0, 5, 40)),
            delete_time=pick.choice((0, 5, 40)),
            operation_time=pick.choice((0, 0, 2, 10)),
            apply_when_done=pick.random() < 0.5,
        )
        self.cloud.writes = Log(self.check_write)
        self.stale_until, self.calm, self.life = 0, True, 0
        self.counts = Counter()
        self.ordered, self.doomed, self.created, self.killed = {}, {}, set(), set()
        self.added, self.removed, self.running_since = {}, {}, {}
        self.watching, self.joins_after = pick.random() < 0.5, pick.choice((0, 10, 60))
        self.registered = set()
        """The provider ids of the nodes, all of which the provider has been told of."""
        self.bounds = {"burst": [(self.now, 2, 6)], "spare": [(self.now, 0, 3)]}
        self.roles = {A: "elastic", B: "elastic", C: "elastic"}
        for mig, size in ((A, 2), (B, 1), (C, 0), (BASE, 2)):
            self.cloud.add_mig(mig, "n2-standard-4" if mig == C else "e2-standard-4", size)
        self.provider = self.replica(self.config())
        self.run(1)
        self.calm = False

    def config(self):
        pools = [fixed("base", BASE, *(mig for mig, role in self.roles.items() if role == "fixed"))]
        for name, migs in POOLS.items():
            if members := [mig for mig in migs if self.roles[mig] == "elastic"]:
                _, least, most = self.bounds[name][-1]
                pools.append(elastic(name, *members, min=least, max=most))
        return config_of(*pools)

    def step(self):
        moves = {
            self.wait: 30,
            self.increase: 14,
            self.delete: 12,
            self.clear_failed: 6,
            self.clear_any: 2,
            self.decrease: 3,
            self.outage: 0.7,
            self.inject: 9,
            self.recover: 4,
            self.preempt: 2,
            self.resize: 2,
            self.reload: 1.5,
            self.restart: 1,
            self.delete_mig: 0.5,
        }
        move = self.random.choices(list(moves), list(moves.values()))[0]
        self.counts[move.__name__] += 1
        self.provider.refresh()
        move()
        jobs = self.provider.due()
        self.random.shuffle(jobs)
        for job in jobs:
            job()
        self.check_view()

    def meanwhile(self):
        if not self.calm and self.random.random() < 0.1:
            self.random.choice((self.wait, self.increase, self.delete, self.clear_failed, self.reload))()

    # The autoscaler, which here asks for far more than its bounds allow.

    def ask(self, kind, call):
        """Call the provider about some group, and return the VMs that it took on adding or removing."""
        mig = self.random.choice((A, A, B, B, C, BASE))
        self.provider.refresh()
        if not self.provider.caught_up or mig not in self.provider.view.reports:
            return {}
        self.provider.set_policy(self.provider.policy)
        before, known = (
            self.staying(mig),
            frozenset().union(*map(self.staying, POOLS.get(POOL_OF.get(mig), ()))),
        )
        try:
            named = call(mig)
        except Refused:
            assert self.staying(mig) == before
            return {}
        self.counts[f"accepted {kind}"] += 1
        names = before ^ self.staying(mig) if named is None else named
        return dict.fromkeys(names, Accepted(kind, mig, self.now, known, self.life))

    def staying(self, mig):
        groups = [group for group in self.provider.groups() if group.id == mig]
        return {_name(key) for group in groups for key in group.members - group.leaving}

    def increase(self):
        delta = self.random.randint(1, 3)
        names = self.ask("order", lambda mig: self.provider.increase(mig, delta))
        assert len(names) in (0, delta)
        self.ordered |= names

    def decrease(self):
        self.doomed |= self.ask(
            "withdrawal", lambda mig: self.provider.decrease(mig, -self.random.randint(1, 2))
        )

    def delete(self):
        def call(mig):
            nodes = self.nodes(mig) if mig in self.cloud.migs else []
            failed = {target.provider_id for target in self.failed(mig)}
            nodes = [node for node in nodes if node.provider_id not in failed]
            return self.name(mig, self.random.sample(nodes, min(len(nodes), self.random.randint(1, 2))))

        self.doomed |= self.ask("deletion", call)

    def clear_failed(self):
        self.doomed |= self.ask("clearing", lambda mig: self.name(mig, self.failed(mig)[:3]))

    def clear_any(self):
        """Ask, on old information, to delete VMs as unregistered."""

        def call(mig):
            shown = sorted(self.report(mig).vms)
            return self.name(
                mig, [Target(key, True) for key in self.random.sample(shown, min(len(shown), 2))]
            )

        self.doomed |= self.ask("clearing", call)

    def name(self, mig, targets: list[Target]):
        before = self.staying(mig)
        self.provider.delete(mig, targets)
        names = {_name(target.provider_id) for target in targets}
        kept = names & self.staying(mig)
        nodes = {_name(t.provider_id) for t in targets if t.synthetic and t.provider_id in self.registered}
        assert kept == nodes & before
        again = {name for name in names - before if name in self.doomed}
        return names - nodes - {name for name in again if self.doomed[name].kind != "withdrawal"}

    # The world.

    def wait(self):
        for _ in range(self.random.choice((1, 1, 1, 1, 2, 2, 5, 15))):
            self.now += 1
            self.provider.refresh()
        for vm in self.cloud.vms():
            if vm.running:
                self.running_since.setdefault(vm.name, self.now)
            else:
                self.running_since.pop(vm.name, None)
        joined = self.now - self.joins_after
        self.announce(
            {
                vm.provider_id
                for vm in self.cloud.vms()
                if self.running_since.get(vm.name, joined + 1) <= joined
            }
        )

    def announce(self, nodes):
        if self.watching:
            self.provider.set_policy(ProviderPolicy(at=self.now, registered=dict.fromkeys(nodes, "")))
        else:
            for key in self.registered | nodes:
                self.provider.note_node(key, Sighting(key in nodes))
        self.registered = nodes

    def outage(self):
        """An order is applied, and nothing more is heard from Compute Engine for minutes."""
        self.cloud.faults.clear()
        self.cloud.fail("late_error", "createInstances")
        self.cloud.outage(seconds := self.random.choice((80, 200)))
        self.increase()
        for _ in range(seconds // 10):
            self.now += 9
            self.wait()
            self.provider.step()
            self.check_view()
            self.clear_failed()

    def inject(self):
        pick = self.random.choice
        if (roll := self.random.random()) < 0.15:
            self.stale_until = self.now + pick((5, 30, 60))
        elif roll < 0.2:
            self.cloud.stock_out(pick(("us-central1-a", "us-central1-b", "us-central1-c")))
        else:
            on, where = pick(("", "write", "write", "read")), pick(("", "", "us-central1-a", "burst-b"))
            self.cloud.fail(pick(FAULTS), on, where, pick((1, 1, 2, 5, 20)), pick((3, 20, 40)))

    def recover(self):
        self.cloud.heal()
        self.cloud.restock()

    def preempt(self):
        if vms := self.cloud.vms():
            self.cloud.preempt(self.random.choice(vms))

    def outside(self, change):
        """Make a change that is not the provider's, and note the VMs that it brings and takes."""
        before = self.pooled()
        change()
        after = self.pooled()
        self.added |= dict.fromkeys(after - before, self.now)
        self.removed |= dict.fromkeys(before - after, self.now)

    def pooled(self):
        vms = [
            vm for vm in self.cloud.vms() if self.roles.get(vm.mig) == "elastic" and vm.action != "DELETING"
        ]
        return {(POOL_OF[vm.mig], vm.name) for vm in vms}

    def resize(self):
        mig = self.random.choice(list(self.cloud.migs))
        self.outside(lambda: self.cloud.resize(mig, self.random.randint(0, 3)))

    def delete_mig(self):
        mig = self.random.choice((A, B, C))
        if mig in self.cloud.migs:
            self.outside(lambda: self.cloud.delete_mig(mig))
        else:
            self.outside(lambda: self.cloud.add_mig(mig, "e2-standard-4", 1))

    def reload(self):
        if self.random.random() < 0.3:
            role = {
                self.random.choice((B, C)): self.random.choice(("elastic", "elastic", "elastic", "fixed", ""))
            }
            self.outside(lambda: self.roles.update(role))
        else:
            least = self.random.randint(0, 3)
            self.bounds[self.random.choice(list(POOLS))].append(
                (self.now, least, least + self.random.randint(0, 5))
            )
        self.provider.reconfigure(self.config())

    def restart(self):
        """A kill, which may lose what has not been sent, or a stop with nothing left to send."""
        if self.provider.pending_writes:
            self.killed.add(self.life)
        self.life += 1
        self.provider = self.replica(self.config())
        self.provider.refresh()
        self.announce(self.registered)

    # The referee.

    def check_view(self):
        for report in self.provider.view.reports.values():
            failed = {key for key, vm in report.vms.items() if vm.failure}
            assert not failed & self.registered, "a node is reported as failed"

    def check_request(self, url, body):
        mig = "/".join(url.partition("/zones/")[2].split("/")[0:3:2])
        assert self.roles.get(mig) == "elastic", f"a write to {mig}, which is not elastic"
        for name in map(_name, body["instances"] if "deleteInstances" in url else ()):
            assert name in self.doomed, f"{name} was not named"
            if self.doomed[name].kind != "deletion":
                assert name not in map(_name, self.registered), f"{name} is a node, and was not drained"
            if self.doomed[name].kind == "withdrawal":
                assert self.now - self.running_since.get(name, self.now) <= STALE + 15, f"{name} was running"

    def check_write(self, write):
        self.counts["applied"] += 1
        assert write.method != "resize"
        assert self.created.isdisjoint(write.created), "applied twice"
        assert self.ordered.keys() >= set(write.created), "never ordered"
        assert self.doomed.keys() >= set(write.deleted), "never named"
        self.created.update(write.created)
        pool = POOL_OF[write.mig]
        migs = [
            self.cloud.migs[m] for m in POOLS[pool] if m in self.cloud.migs and self.roles[m] == "elastic"
        ]
        names = {vm.name for mig in migs for vm in mig.staying}
        change = {(pool, name): write.time for name in (*write.created, *write.deleted)}
        if self.roles[write.mig] != "elastic":
            return
        # The provider answers for all but the outside changes that it could not yet have seen.
        if write.created:
            order = self.ordered[write.created[0]]
            unseen = [
                name
                for (_, name), at in self.added.items()
                if name in names and (name not in order.known or at >= order.at - STALE)
            ]
            assert len(names) - len(unseen) <= max(most for _, _, most in self.bounds_since(pool, order.at))
        for request in [self.doomed[name] for name in write.deleted]:
            if request.kind != "deletion":
                self.removed |= change
                continue
            unseen = [
                name
                for (home, name), at in self.removed.items()
                if home == pool and (name in request.known or at >= request.at - STALE)
            ]
            assert len(names) + len(unseen) >= min(
                least for _, least, _ in self.bounds_since(pool, request.at)
            )

    def bounds_since(self, pool, then):
        earlier = [each for each in self.bounds[pool] if each[0] < then]
        return self.bounds[pool][max(0, len(earlier) - 1) :]

    def settle(self):
        """End the faults, and check that nothing was dropped and that the view has come right."""
        self.calm, self.stale_until = True, 0
        self.recover()
        for _ in range(45):
            self.now += 10
            self.provider.refresh()
            self.announce({vm.provider_id for vm in self.cloud.vms() if vm.running})
            self.provider.step()
            for mig, role in self.roles.items():
                with suppress(Refused):
                    if role == "elastic" and (failed := self.failed(mig)[:3]):
                        self.doomed |= dict.fromkeys(
                            self.name(mig, failed),
                            Accepted("clearing", mig, self.now, frozenset(), self.life),
                        )
        assert not self.provider.pending_writes
        alive = {vm.name for vm in self.cloud.vms()}
        reported = " ".join(self.told("write_failed"))
        for name, order in self.ordered.items():
            done = name in self.created or name in self.doomed
            assert done or name in reported or order.life in self.killed, f"the order for {name} was dropped"
        for name, request in self.doomed.items():
            assert name not in alive or name in reported or request.life in self.killed, (
                f"{name} was not deleted"
            )
        for group in self.provider.groups():
            mig = self.cloud.migs.get(group.id)
            assert group.members == {vm.provider_id for vm in (mig.vms.values() if mig else ())}, group
            assert (group.target, bool(group.problem)) == ((mig.target, False) if mig else (0, True)), group


def _name(url):
    return url.rpartition("/")[2]
