"""Instance templates and machine types. Neither changes under its name while in use, so each is read once."""

from dataclasses import replace
from functools import lru_cache

from fleet.catalog.price_table import built_in
from fleet.config import Config
from fleet.config.pools import Pool
from fleet.model.groups import Machine
from provider import templates
from provider.compute import Compute, Json, MigInfo, NotFound


class Catalogue:
    def __init__(self, gce: Compute) -> None:
        self._gce = gce
        self.prices = built_in()
        # Keyed by the MIG's settings too: a template that was unused for a while may have been remade.
        self._template = lru_cache(maxsize=1024)(lambda url, _settings: gce.template(url))
        self._machine_type = lru_cache(maxsize=1024)(self._read_machine_type)

    def machine(self, config: Config, pool: Pool, info: MigInfo) -> Machine:
        """The MIG's next VM: of types that rank alike, the smallest at the price of the dearest.

        Raises GceError, or ValueError if its template is unusable.
        """
        if not info.zones:
            raise ValueError("the MIG names no zone")
        template = self.template(info, templates.template_url(info.settings))
        names = next(iter(templates.ranked_types(info.settings)), [""])
        machines = [self.build(config, pool, info, template, name) for name in names]
        return replace(machines[0], price=max(each.price for each in machines))

    def template(self, info: MigInfo, url: str) -> Json:
        return self._template(url, info.settings.get("creationTimestamp"))

    def build(self, config: Config, pool: Pool, info: MigInfo, template: Json, type_name: str) -> Machine:
        """A VM of this template, with the machine type that is named, or else the template's own."""
        selections = {"picked": {"machineTypes": [type_name]}} if type_name else {}
        zone, mig = (
            info.zones[0],
            info.settings | {"instanceFlexibilityPolicy": {"instanceSelections": selections}},
        )
        machine_type = self._machine_type(zone, templates.machine_type_name(mig, template))
        return templates.build_machine(config, pool, zone, mig, template, machine_type, self.prices)

    def _read_machine_type(self, zone: str, name: str) -> Json | None:
        try:
            return self._gce.machine_type(zone, name)
        except NotFound:
            return None
