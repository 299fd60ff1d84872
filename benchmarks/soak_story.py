"""What a soak run does to the cluster: rounds of changed demand, each with a few faults, then quiet."""

import heapq
import itertools
import random
import signal
import threading
import time
from functools import partial

from testkit.kubelet import RUNS_FOR

BASELINE = {"web": 2, "api": 1, "surge": 0}
CALL_FAULTS = ("lost_reply", "lost_request", "late_error", "rate_limit", "internal", "unavailable", "stale")
OPERATION_FAULTS = ("slow_operation", "failed_operation")


class Story:
    def __init__(self, world, monitoring, witness, seed):
        self.world, self.cloud, self.replica = world, world.cloud, world.replica
        self.monitoring, self.witness, self.record = monitoring, witness, witness.record
        self.dice = random.Random(seed)
        self.replicas = dict(BASELINE)
        self.pools = {pool["name"]: pool for pool in world.config["pools"]}
        self._later, self._serial = [], itertools.count()
        self._note_maxima()

    def churn(self, until):
        """Faults come from a shuffled deck, so that all are met. Every fourth round is long and calm."""
        deck = []
        for turn in itertools.count(1):
            length = 100 if turn % 4 == 0 else self.dice.uniform(30, 50)
            ends = min(time.time() + length, until)
            deck = deck or self._deck()
            faults, deck = deck[:3], deck[3:]
            self.change_demand(turn)
            for name, fault in faults:
                self.record.faults.append(name)
                fault()
            self.wait(ends - time.time())
            if time.time() >= until:
                return

    def settle(self, until):
        self.cloud.heal()
        while self._later:
            heapq.heappop(self._later)[2]()
        self.scale(web=14, api=5, surge=0)
        self.witness.note("quiet")
        self.wait((until - time.time()) * 0.45)
        self.scale(**BASELINE)
        self.wait(until - time.time())

    def at(self, when, action):
        heapq.heappush(self._later, (when, next(self._serial), action))

    def after(self, seconds, action):
        self.at(time.time() + seconds, action)

    def wait(self, seconds, or_until=lambda: False):
        ends = time.time() + seconds
        while time.time() < ends:
            while self._later and self._later[0][0] <= time.time():
                heapq.heappop(self._later)[2]()
            self.world.check()
            self.witness.look()
            if or_until():
                return
            time.sleep(1)

    # Demand

    def change_demand(self, turn):
        roll = self.dice.randint
        # Every ninth round wants more than the limits allow.
        self.scale(web=roll(2, 22), api=roll(1, 8), surge=20 if turn % 9 == 6 else 0)
        for _ in range(roll(0, 3) if turn % 2 else 0):
            name, cpu = f"job-{next(self._serial)}", f"{roll(5, 25)}00m"
            self.witness.note(f"{name} wants {cpu}", explains=0)
            self.world.job(name, cpu=cpu, annotations={RUNS_FOR: str(roll(15, 45))})

    def scale(self, **replicas):
        for app, count in replicas.items():
            if count != self.replicas[app]:
                # An order can be placed for pods that went a moment ago, but never for ones yet to come.
                falls = count < self.replicas[app]
                self.witness.note(f"{app}: {self.replicas[app]} -> {count}", explains=10 * falls, eases=falls)
                self.replicas[app] = count
                self.world.scale(app, count)

    # Faults. Each draws from the dice the same number of times, whatever state it finds.

    def _deck(self):
        deck = [(kind, partial(self.spoil, kind)) for kind in (*CALL_FAULTS, *OPERATION_FAULTS)]
        others = (self.preempt, self.resize, self.resize_fixed, self.delete_mig, self.stock_out, self.heat)
        others += (self.edit, self.bad_edit, self.terminate, self.kill, self.kill_both, self.preempt)
        deck += [(fault.__name__, fault) for fault in others]
        self.dice.shuffle(deck)
        return deck

    def _pick(self, options):
        place = self.dice.random()
        return options[int(place * len(options))] if options else None

    def spoil(self, kind):
        """The next writes go wrong, however long they are in coming, and so do reads for a while."""
        seconds = self.dice.uniform(10, 25)
        self.witness.note(f"{kind} for {seconds:.0f} s")
        if kind != "stale":
            self.cloud.fail(kind, on="write", times=1 if kind == "failed_operation" else 2, seconds=seconds)
        if kind not in OPERATION_FAULTS:
            reads = self.cloud.fail(kind, on="read", times=None, seconds=seconds)
            self.after(seconds, lambda: setattr(reads, "times", 0))

    def preempt(self):
        spot = [vm for vm in self.cloud.vms() if vm.running and vm.mig in self.pools["spot"]["migs"]]
        if vm := self._pick(spot):
            self.witness.note(f"{vm.name} is preempted", explains=30)
            self.record.taken[vm.name] = time.time()
            self.cloud.preempt(vm)

    def resize(self):
        elastic = [mig for mig in sorted(self.cloud.migs) if mig not in self.pools["base"]["migs"]]
        mig, shrink = self._pick(elastic), self.dice.random() < 0.5
        self._resize(mig, -1 if shrink and self.cloud.mig(mig).target else 1)

    def resize_fixed(self):
        mig = self._pick(self.pools["base"]["migs"])
        self._resize(mig, 1)
        self.after(45, lambda: self._resize(mig, -1))

    def _resize(self, mig, step):
        self.witness.note(f"someone resizes {mig} by {step:+}", explains=30, eases=step > 0)
        with self.cloud as cloud:
            if step < 0:
                self.record.taken[cloud.mig(mig).staying[0].name] = time.time()
            cloud.resize(mig, cloud.mig(mig).target + step)
            self.witness.resized(mig)

    def delete_mig(self):
        def restore():
            self.witness.note(f"{mig} is made again", explains=30, eases=True)
            self.cloud.add_mig(mig, self.world.kubelet.kinds[mig][1].template())

        migs = [mig for name in ("spot", "standard") for mig in self.pools[name]["migs"]]
        mig = self._pick([mig for mig in migs if mig in self.cloud.migs])
        self.witness.note(f"{mig} is deleted", explains=30)
        with self.cloud as cloud:
            self.record.taken |= dict.fromkeys(cloud.mig(mig).vms, time.time())
            cloud.delete_mig(mig)
            self.witness.resized(mig)
        self.after(60, restore)

    def stock_out(self):
        zone = self._pick(self.pools["spot"]["migs"]).partition("/")[0]
        self.witness.note(f"{zone} has no Spot for 40 s")
        self.cloud.stock_out(zone, spot=True)
        self.after(40, self.cloud.restock)

    def heat(self):
        def load(share):
            self.witness.note(f"{node} has {share:.0%} more load", explains=30, eases=not share)
            self.monitoring.exporters.cpu[node] = share

        node = self._pick(sorted(self.world.nodes()))
        load(0.9)
        self.after(45, lambda: load(0))

    def edit(self):
        spot, headroom = self.pools["spot"], self.world.config["headroom"][0]
        spot["max"], headroom["pods"] = (2, 1) if spot["max"] == 4 else (4, 2)
        self.witness.note(f"reload: Spot max {spot['max']}, headroom {headroom['pods']}", explains=10)
        if spot["max"] == 4:
            self._note_maxima()
        self._reload("config reloaded")
        self._note_maxima()

    def bad_edit(self):
        self.witness.note("reload: a misspelt key")
        self.world.config["limtis"] = {}
        self._reload("config refused")
        del self.world.config["limtis"]
        self._reload("config reloaded")

    def _reload(self, answer):
        before = self.replica.spillway.log.count(answer)
        self.replica.write_config()
        self.wait(20, lambda: self.replica.spillway.log.count(answer) > before)
        self.record.reloads.append(self.replica.spillway.log.count(answer) > before)

    def _note_maxima(self):
        self.record.maxima.append((time.time(), {name: p.get("max", 0) for name, p in self.pools.items()}))

    def terminate(self):
        """SIGTERM with a write accepted, which Compute Engine goes on refusing for 4 s more."""
        waiting_faults = list(self.cloud.faults)
        self.cloud.heal()
        self.cloud.fail("unavailable", on="write", times=None)
        asks = self._provoke_a_write()
        self.witness.note(f"SIGTERM with {len(asks)} writes accepted and not made")
        threading.Timer(4, self.cloud.heal).start()
        code = self.replica.spillway.stop(signal.SIGTERM)
        self.record.terminations.append((asks, time.time(), code))
        self._restart()
        with self.cloud as cloud:
            cloud.faults += waiting_faults

    def kill(self):
        self._provoke_a_write()
        self.witness.note("kill -9 of Spillway")
        self.replica.spillway.kill()
        self._restart()

    def kill_both(self):
        self._provoke_a_write()
        self.witness.note("kill -9 of Spillway and the autoscaler")
        self.replica.kill()
        self._restart()
        self.replica.autoscaler.start()

    def _provoke_a_write(self):
        self.witness.look()
        seen = len(self.record.accepted)
        self.wait(8, lambda: self.record.accepted[seen:])
        if not self.record.accepted[seen:]:
            self.scale(surge=self.replicas["surge"] + 3)
            self.wait(25, lambda: self.record.accepted[seen:])
        return self.record.accepted[seen:]

    def _restart(self):
        self.replica.spillway.start().wait_for(self.replica.pod.probe("spillway", "startup"))
        self.record.restarts.append(time.time())
        self.witness.note("Spillway is back")
