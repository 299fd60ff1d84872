"""What the provider will not do, and what to do instead."""

from provider.compute import MigInfo


class Refused(Exception):
    """A request that changed nothing. The message says why."""


class UnknownGroup(Refused):
    def __init__(self, group_id: str) -> None:
        super().__init__(f"no pool lists {group_id[:200]!r}")


def refusal(info: MigInfo, elastic: bool) -> str:
    """Why a MIG is unsafe to drive, with the remedy. A fixed pool's MIGs are only read, so any will do."""
    if elastic and len(info.zones) != 1:
        return (
            f"it spans {len(info.zones)} zones, and Compute Engine would choose each new VM's zone; "
            "use one zonal MIG per zone, or list it in a fixed pool"
        )
    if elastic and info.autoscaler:
        return (
            "it has a Compute Engine autoscaler of its own, which would undo each change; remove that with "
            f"`gcloud compute instance-groups managed stop-autoscaling {info.mig.name} "
            f"--{'region' if info.mig.regional else 'zone'} {info.mig.location}`"
        )
    if elastic and info.mig.regional and _redistributes(info):
        return (
            "it is regional and redistributes its VMs, so Compute Engine refuses to add named ones; run "
            f"`gcloud compute instance-groups managed update {info.mig.name} --region {info.mig.location} "
            "--instance-redistribution-type=none`"
        )
    return ""


def _redistributes(info: MigInfo) -> bool:
    """It is on by default, and possible only with the default target shape."""
    even = info.settings.get("distributionPolicy", {}).get("targetShape", "EVEN") == "EVEN"
    stated = info.settings.get("updatePolicy", {}).get("instanceRedistributionType")
    return bool(stated != "NONE" if stated else even)
