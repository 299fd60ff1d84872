"""The real provider and Google's real client on the emulator, with a virtual clock and no sockets."""

from fleet.config import Config
from provider.core import Provider, Target
from provider.gce import Gce
from sandbox.emulator import Cloud, InProcess

PROJECT = "acme-prod"
A, B, C = (f"us-central1-{zone}/burst-{zone}" for zone in "abc")
BASE = "us-central1-a/base"


def elastic(name, *migs, **fields):
    return {"name": name, "kind": "elastic", "migs": migs, "max": 10} | fields


def fixed(name, *migs, **fields):
    return {"name": name, "kind": "fixed", "migs": migs} | fields


def config_of(*pools, **settings):
    return Config.model_validate({"project": PROJECT, "pools": pools} | settings)


class Rig:
    def __init__(self, adapter=InProcess, **cloud):
        self.now = 1_800_000_000.0
        self.cloud = Cloud(PROJECT, self.clock, **cloud)
        self.gce = Gce(PROJECT, "http://127.0.0.1:1", adapter=adapter(self.cloud))
        self.events = []

    def clock(self):
        return self.now

    def replica(self, config, **options):
        return Provider(config, self.gce, clock=self.clock, on_event=self.events.append, **options)

    def start(self, *pools, settings=None, **options):
        """Start a provider, and have the autoscaler begin calling it."""
        self.provider = self.replica(config_of(*pools, **settings or {}), **options)
        self.provider.refresh()
        self.provider.step()
        return self.provider

    def run(self, seconds, *standbys):
        for _ in range(seconds):
            self.provider.refresh()
            self.provider.step()
            self.now += 1
            for each in (self.provider, *standbys):
                each.step()

    def group(self, group_id):
        return next(group for group in self.provider.groups() if group.id == group_id)

    def report(self, group_id):
        return self.provider.view.reports[group_id]

    def sizes(self, group_id):
        report = self.report(group_id)
        return report.min, report.size, report.max

    def nodes(self, group_id):
        return [Target(vm.provider_id) for vm in self.cloud.mig(group_id).running]

    def failed(self, group_id):
        return [Target(key, synthetic=True) for key, vm in self.report(group_id).vms.items() if vm.failure]

    def told(self, code):
        return [event.message for event in self.events if event.code == code]
