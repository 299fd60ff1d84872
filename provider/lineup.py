"""The machines of one MIG: its next VM, what else that may turn out to be, and what each present VM is.

VMs differ after a change of template, under a canary version, and in a flexible MIG. Those of one origin are
alike, so each origin is worked out once.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace

from fleet.config import Config
from fleet.config.pools import Pool
from fleet.model.groups import Machine
from provider import templates
from provider.catalogue import Catalogue
from provider.compute import Compute, Denied, GceError, Json, MigInfo, NotFound, Origin, Rejected, Vm
from provider.reservations import Consumer, consumer_of

_OF_ONE_TYPE = dict.fromkeys(("arch", "gpus", "gpu_type", "cpu", "memory", "ephemeral_storage"))
"""The keys of a pool's `template` that cannot hold for another machine type."""


@dataclass(frozen=True)
class Lineup:
    next: Machine | None = None
    alternatives: tuple[Machine, ...] = ()
    by_origin: Mapping[Origin, Machine] = field(default_factory=dict)
    templates: tuple[str, ...] = ()
    """The URLs of the MIG's current instance templates, that of its next VM first."""
    consumer: Consumer | None = None
    """Its next VM as reservations see it, if that is sure."""


class LineupReader:
    """For one reading. It raises as `Catalogue.machine` does, and its calls block."""

    def __init__(self, catalogue: Catalogue, gce: Compute, config: Config, pool: Pool, info: MigInfo) -> None:
        self._catalogue, self._gce = catalogue, gce
        self._config, self._pool, self._info = config, pool, info
        self._next = catalogue.machine(config, pool, info)
        self._template = catalogue.template(info, templates.template_url(info.settings))
        self.error: GceError | None = None
        """Why part of the lineup is missing, so that it has to be read again."""

    def read(self, samples: Mapping[Origin, Vm], labelled: Mapping[Origin, str], last: Lineup) -> Lineup:
        """`samples` has a VM of each origin, and `labelled` the machine type on its node, if known."""
        mig, by_origin = self._info.settings, {}
        types = [name for rank in templates.ranked_types(mig) for name in rank] or [""]
        urls = tuple(templates.template_urls(mig))
        possible = [Origin(url, name) for url in urls for name in types]
        for origin in dict.fromkeys([*possible, *samples]):
            try:
                by_origin[origin] = self._machine(origin, samples.get(origin), labelled.get(origin, ""))
            except GceError as error:
                self.error = error
                if origin in last.by_origin:
                    by_origin[origin] = last.by_origin[origin]
        others = (by_origin.get(origin, self._next) for origin in possible)
        consumer = self._consumer() if len(possible) == 1 else None
        alternatives = tuple(each for each in others if each != self._next)
        return Lineup(self._next, alternatives, by_origin, urls, consumer)

    def _consumer(self) -> Consumer | None:
        properties = self._template.get("properties", {}) | {"machineType": self._next.type}
        zone, *others = self._info.zones
        return None if others else consumer_of(self._config.project, zone, properties)

    def _machine(self, origin: Origin, vm: Vm | None, labelled: str) -> Machine:
        """By its template; that having gone, by the VM itself; that being forbidden, by its node's label."""
        with suppress(NotFound, Denied, Rejected, ValueError):
            return self._build(self._catalogue.template(self._info, origin.template), origin.machine_type)
        with suppress(NotFound, Denied, Rejected, ValueError):
            if vm:
                # An instance does not say what type its disks are.
                disks = self._template.get("properties", {}).get("disks", [])
                return self._build({"properties": self._gce.instance(vm) | {"disks": disks}}, "")
        with suppress(ValueError):
            if name := origin.machine_type or labelled:
                return self._build(self._template, name)
        raise NotFound(f"neither {origin.template} nor a VM made from it can be read")

    def _build(self, template: Json, type_name: str) -> Machine:
        """What a pool states is of its next VM. Another machine keeps its size, and costs in proportion."""
        config, pool, info, usual = self._config, self._pool, self._info, self._next
        machine = self._catalogue.build(config, pool, info, template, type_name)
        if (machine.type, machine.spot, machine.gpu_type) == (usual.type, usual.spot, usual.gpu_type):
            return machine
        stated = (
            pool.template if machine.type == usual.type else pool.template.model_copy(update=_OF_ONE_TYPE)
        )
        listed = pool.model_copy(update={"price": None, "template": stated})
        machine = self._catalogue.build(config, listed, info, template, type_name)
        if pool.price and (list_price := self._catalogue.machine(config, listed, info).price):
            return replace(machine, price=machine.price * pool.price / list_price)
        return machine
