"""The model as the API's JSON."""

from collections import Counter

from sandbox.emulator.cloud import Cloud, zones_of
from sandbox.emulator.reservations import Reservation, instance_properties
from sandbox.emulator.state import Json, Mig, Operation, Vm, scope_of

_ACTIONS = ("none", "creating", "recreating", "deleting", "abandoning", "restarting", "verifying")
_OPERATION_STATUS = {"RESOURCE_ALREADY_EXISTS": 409, "RESOURCE_NOT_FOUND": 404, "INTERNAL_ERROR": 503}


def link(cloud: Cloud, path: str) -> str:
    return f"https://www.googleapis.com/compute/v1/projects/{cloud.project}/{path}"


def _located(cloud: Cloud, mig: Mig, kind: str, name: str) -> Json:
    scope = link(cloud, scope_of(mig.location))
    return {"name": name, "selfLink": f"{scope}/{kind}/{name}", "region" if mig.regional else "zone": scope}


def _mig_link(cloud: Cloud, mig: Mig) -> str:
    return link(cloud, f"{scope_of(mig.location)}/instanceGroupManagers/{mig.name}")


def manager(cloud: Cloud, mig: Mig) -> Json:
    actions = Counter(vm.action.lower() for vm in mig.vms.values())
    template = link(cloud, mig.template)
    view: Json = _located(cloud, mig, "instanceGroupManagers", mig.name) | {
        "kind": "compute#instanceGroupManager",
        "baseInstanceName": mig.name,
        "instanceGroup": link(cloud, f"{scope_of(mig.location)}/instanceGroups/{mig.name}"),
        "instanceTemplate": template,
        "versions": [{"instanceTemplate": template, "targetSize": {"calculated": mig.target}}],
        "targetSize": mig.target,
        "targetStoppedSize": 0,
        "targetSuspendedSize": 0,
        "currentActions": {action: actions[action] for action in _ACTIONS},
        "status": {"isStable": actions["none"] == len(mig.vms)},
        "updatePolicy": {"type": "OPPORTUNISTIC"},
        "listManagedInstancesResults": "PAGELESS",
    }
    if mig.canary:
        key, size = mig.canary
        calculated = min(size, mig.target)
        view["versions"][0]["targetSize"]["calculated"] -= calculated
        view["versions"].append(
            {"instanceTemplate": link(cloud, key), "targetSize": {"fixed": size, "calculated": calculated}}
        )
    if mig.autoscaler:
        view["status"]["autoscaler"] = autoscaler(cloud, mig)["selfLink"]
    if mig.regional:
        zones = [{"zone": link(cloud, f"zones/{zone}")} for zone in mig.zones]
        view["distributionPolicy"] = {"targetShape": "EVEN", "zones": zones}
        view["updatePolicy"]["instanceRedistributionType"] = "PROACTIVE"
    return view | mig.fields


def autoscaler(cloud: Cloud, mig: Mig) -> Json:
    return _located(cloud, mig, "autoscalers", mig.name) | {
        "target": _mig_link(cloud, mig),
        "autoscalingPolicy": {"mode": mig.autoscaler},
    }


def managed_instance(cloud: Cloud, vm: Vm) -> Json:
    view: Json = {
        "name": vm.name,
        "instance": link(cloud, f"zones/{vm.zone}/instances/{vm.name}"),
        "currentAction": vm.action,
        "version": {"instanceTemplate": link(cloud, vm.template)},
    }
    if vm.id:
        view |= {"id": str(vm.id), "instanceStatus": vm.status}
        if cloud.migs[vm.mig].flexible_types:
            view["propertiesFromFlexibilityPolicy"] = {"machineType": vm.machine_type}
    if vm.action in ("CREATING", "RECREATING"):
        view["lastAttempt"] = {"errors": {"errors": [vm.error._asdict()]}} if vm.error else {}
    return view


def instance(cloud: Cloud, vm: Vm) -> Json:
    """An instance has most fields of its template, but not its disks' types."""
    disks = [
        {"boot": disk.get("boot", False), "type": disk.get("type", "PERSISTENT")}
        | {"diskSizeGb": disk.get("initializeParams", {}).get("diskSizeGb", "375")}
        for disk in vm.properties.get("disks", [])
    ]
    held = (
        vm.reservation and f"projects/{cloud.project}/zones/{vm.reservation.replace('/', '/reservations/')}"
    )
    return vm.properties | {
        "name": vm.name,
        "id": str(vm.id),
        "status": vm.status,
        "machineType": link(cloud, f"zones/{vm.zone}/machineTypes/{vm.machine_type}"),
        "disks": disks,
        "zone": link(cloud, f"zones/{vm.zone}"),
        "resourceStatus": {"reservationConsumptionInfo": {"consumedReservation": held}} if held else {},
    }


def reservation(cloud: Cloud, held: Reservation) -> Json:
    counts = {"count": held.count, "inUseCount": held.in_use, "assuredCount": held.usable}
    sku: Json = {key: str(count) for key, count in counts.items()}
    return {
        "kind": "compute#reservation",
        "name": held.name,
        "zone": link(cloud, f"zones/{held.zone}"),
        "status": held.status,
        "specificReservationRequired": held.specific,
        "specificReservation": sku | {"instanceProperties": instance_properties(held.properties)},
        "shareSettings": {"shareType": "SPECIFIC_PROJECTS" if held.elsewhere else "LOCAL"},
        "resourcePolicies": {
            f"p{n}": each for n, each in enumerate(held.properties.get("resourcePolicies", []))
        },
    } | held.fields


def operation(cloud: Cloud, op: Operation) -> Json:
    view = _located(cloud, op.mig, "operations", op.name) | {
        "kind": "compute#operation",
        "operationType": f"compute.instanceGroupManagers.{op.method}",
        "targetLink": _mig_link(cloud, op.mig),
        "status": "DONE" if op.done else "RUNNING",
        "progress": 100 if op.done else 0,
    }
    if op.request_id:
        view["clientOperationId"] = op.request_id
    if op.done and op.error:
        view |= {
            "error": {"errors": [op.error._asdict()]},
            "httpErrorStatusCode": _OPERATION_STATUS.get(op.error.code, 400),
            "httpErrorMessage": op.error.code.replace("_", " "),
        }
    return view


def template(cloud: Cloud, path: str) -> Json:
    return {
        "name": path.rsplit("/", 1)[1],
        "selfLink": link(cloud, path),
        "properties": cloud.templates[path],
    }


def region(cloud: Cloud, name: str) -> Json:
    return {
        "name": name,
        "zones": [link(cloud, f"zones/{zone}") for zone in zones_of(name)],
        "quotas": quotas(cloud, name),
    }


def quotas(cloud: Cloud, place: str) -> list[Json]:
    return [
        {"metric": metric, "limit": float(limit), "usage": float(cloud.usage[where, metric])}
        for (where, metric), limit in cloud.quotas.items()
        if where == place
    ]
