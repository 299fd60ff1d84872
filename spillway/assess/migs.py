"""A configuration's MIGs, read from Compute Engine. Nothing else in an assessment calls Google."""

import click

from fleet.config import Config
from provider.compute import GceError
from provider.refusals import refusal
from spillway import connect
from spillway.assess.pools import Listed
from spillway.checks import project
from spillway.terminal import harmless


def read(config: Config) -> dict[str, Listed]:
    def failed(problem: str) -> click.ClickException:
        return click.ClickException(harmless(f"{problem}. With --offline, no MIG is read."))

    try:
        readings = project.read(connect.compute(config.project, config.gce.endpoint), config)
    except click.ClickException as error:
        raise failed(error.message) from None
    except GceError as error:
        raise failed(f"the MIGs of {config.project} cannot be listed: {error}") from None
    listed = {}
    for each in readings:
        if each.faults or not each.info:
            raise failed(f"{each.faults[0].message}; {each.faults[0].remedy}")
        members = frozenset(vm.provider_id(config.project) for vm in each.vms)
        listed[each.mig.id] = Listed(members, each.machine, refusal(each.info, each.pool.elastic))
    return listed
