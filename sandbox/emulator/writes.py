"""The three writes to a MIG, and the operations that carry them out."""

import re
import uuid
from collections.abc import Callable, Mapping

from sandbox.emulator.cloud import Cloud
from sandbox.emulator.faults import Fault
from sandbox.emulator.state import Error, HttpError, Json, Mig, Operation, Write

MAX_INSTANCES = 1000
_NAME = re.compile(r"[a-z](?:[-a-z0-9]{0,61}[a-z0-9])?")
_INSTANCE = re.compile(r"(?:.*/)?zones/([^/]+)/instances/([^/]+)")

Change = Callable[[], Error | None]


def accept(
    cloud: Cloud, mig: Mig, method: str, query: Mapping[str, str], body: Json, fault: Fault | None
) -> Operation:
    request_id = query.get("requestId", "")
    name = f"operation-{_checked(request_id) if request_id else len(cloud.operations)}"
    if name in cloud.operations:
        return cloud.operations[name]
    if mig.autoscaler not in ("", "OFF"):
        raise HttpError(
            412, "conditionNotMet", "Resizing of autoscaled managed instance groups is not allowed."
        )
    change = _CHANGES[method](cloud, mig, query, body)
    operation = cloud.operations[name] = cloud.unfinished[name] = Operation(name, method, mig, request_id)

    def apply() -> None:
        if cloud.migs.get(mig.id) is not mig:
            operation.error = Error("RESOURCE_NOT_FOUND", f"The resource '{mig.id}' was not found")
            return
        before = {vm.name for vm in mig.staying}
        operation.error = change()
        if not operation.error:
            after = {vm.name for vm in mig.staying}
            created, deleted = tuple(sorted(after - before)), tuple(sorted(before - after))
            cloud.writes.append(Write(cloud.now, method, mig.id, request_id, created, deleted, mig.target))

    seconds = fault.seconds if fault and fault.kind.endswith("_operation") else cloud.operation_time
    if fault and fault.kind == "failed_operation":
        operation.error = Error("INTERNAL_ERROR", "Internal error. Please try again.")
    else:
        cloud.after(seconds if cloud.apply_when_done else 0, apply)
    cloud.after(seconds, lambda: setattr(cloud.unfinished.pop(name), "done", True))
    return operation


def _invalid(field: str, value: object) -> HttpError:
    return HttpError(400, "invalid", f"Invalid value for field '{field}': {str(value)[:200]!r}.")


def _checked(request_id: str) -> str:
    try:
        if uuid.UUID(request_id).int:
            return request_id
    except ValueError:
        pass
    raise _invalid("requestId", request_id)


def _instances(body: Json) -> list[object]:
    instances = body.get("instances")
    if not isinstance(instances, list) or not 0 < len(instances) <= MAX_INSTANCES:
        raise _invalid("resource.instances", instances)
    return instances


def _resize(cloud: Cloud, mig: Mig, query: Mapping[str, str], body: Json) -> Change:
    size = query.get("size", "")
    if not re.fullmatch(r"[0-9]{1,4}", size):
        raise _invalid("size", size)
    return lambda: cloud.set_target(mig, int(size))


def _create(cloud: Cloud, mig: Mig, query: Mapping[str, str], body: Json) -> Change:
    names = [str(item.get("name", "")) if isinstance(item, dict) else "" for item in _instances(body)]
    if len(set(names)) < len(names) or not all(map(_NAME.fullmatch, names)):
        raise _invalid("resource.instances", names)
    if mig.redistributes:
        raise HttpError(412, "conditionNotMet", "createInstances needs instance redistribution set to NONE.")

    def change() -> Error | None:
        if taken := [name for name in names if name in mig.vms]:
            return Error("RESOURCE_ALREADY_EXISTS", f"The resource '{taken[0]}' already exists")
        cloud.create(mig, names)
        return None

    return change


def _delete(cloud: Cloud, mig: Mig, query: Mapping[str, str], body: Json) -> Change:
    names = []
    for url in _instances(body):
        match = _INSTANCE.fullmatch(str(url))
        if not match or match[1] not in mig.zones:
            raise _invalid("resource.instances", url)
        names.append(match[2])

    def change() -> Error | None:
        members = {vm.name: vm for vm in mig.staying}
        strangers = [name for name in names if name not in members]
        if strangers and not body.get("skipInstancesOnValidationError"):
            return Error("INVALID_USAGE", f"Instance '{strangers[0]}' is not a member, or is being deleted.")
        cloud.delete(mig, [members[name] for name in dict.fromkeys(names) if name in members])
        return None

    return change


_CHANGES = {"resize": _resize, "createInstances": _create, "deleteInstances": _delete}
