"""Instance templates and machine types. Neither changes under its name while in use, so each is read once."""

from functools import lru_cache

from fleet.config import Config
from fleet.config.pools import Pool
from fleet.groups import Machine
from fleet.price_table import built_in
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
        """The MIG's next VM. Raises GceError, or ValueError if its template is unusable."""
        if not info.zones:
            raise ValueError("the MIG names no zone")
        zone, mig = info.zones[0], info.settings
        template = self._template(templates.template_url(mig), mig.get("creationTimestamp"))
        machine_type = self._machine_type(zone, templates.machine_type_name(mig, template))
        return templates.build_machine(config, pool, zone, mig, template, machine_type, self.prices)

    def _read_machine_type(self, zone: str, name: str) -> Json | None:
        try:
            return self._gce.machine_type(zone, name)
        except NotFound:
            return None
