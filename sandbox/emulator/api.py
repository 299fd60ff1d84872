"""The Compute Engine REST API over a `Cloud`: bytes in, bytes out, and no sockets."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeVar
from urllib.parse import parse_qsl, unquote, urlsplit

from sandbox.emulator import faults, views, writes
from sandbox.emulator.cloud import Cloud
from sandbox.emulator.reservations import Reservation
from sandbox.emulator.state import Call, HttpError, Json, Mig, Vm, not_found, scope_of

T = TypeVar("T")
Zonal = TypeVar("Zonal", bound=Vm | Reservation)
PAGE = 500

_AT = r"(?P<scope>(?:zones|regions)/(?P<location>[^/]+))"
_NAME = r"(?P<name>[^/]+)"
_MIG = rf"{_AT}/instanceGroupManagers/{_NAME}"
# The name a call has in the log and in faults, its verb and path, and the permission it needs.
_ROUTES = [
    (
        method,
        verb,
        re.compile(rf"/compute/v1/projects/(?P<project>[^/]+)/{path}".removesuffix("/")),
        f"compute.{permission}",
    )
    for method, verb, path, permission in (
        ("list", "GET", rf"{_AT}/instanceGroupManagers", "instanceGroupManagers.list"),
        ("aggregatedList", "GET", "aggregated/instanceGroupManagers", "instanceGroupManagers.list"),
        ("get", "GET", _MIG, "instanceGroupManagers.get"),
        ("listManagedInstances", "POST", f"{_MIG}/listManagedInstances", "instanceGroupManagers.get"),
        *((write, "POST", f"{_MIG}/{write}", "instanceGroupManagers.update") for write in faults.WRITES),
        ("listOperations", "GET", rf"{_AT}/operations", "{}Operations.list"),
        ("getOperation", "GET", rf"{_AT}/operations/{_NAME}", "{}Operations.get"),
        ("waitOperation", "POST", rf"{_AT}/operations/{_NAME}/wait", "{}Operations.get"),
        (
            "getTemplate",
            "GET",
            rf"(?P<scope>global|regions/[^/]+)/instanceTemplates/{_NAME}",
            "instanceTemplates.get",
        ),
        ("getInstance", "GET", rf"zones/(?P<location>[^/]+)/instances/{_NAME}", "instances.get"),
        ("listInstances", "GET", "aggregated/instances", "instances.list"),
        ("listReservations", "GET", "aggregated/reservations", "reservations.list"),
        ("getMachineType", "GET", rf"zones/(?P<location>[^/]+)/machineTypes/{_NAME}", "machineTypes.get"),
        ("getAutoscaler", "GET", rf"{_AT}/autoscalers/{_NAME}", "autoscalers.get"),
        ("getRegion", "GET", r"regions/(?P<location>[^/]+)", "regions.get"),
        ("getProject", "GET", "", "projects.get"),
    )
]


class Reply(NamedTuple):
    status: int
    """0 when the connection is to be dropped instead."""
    body: bytes = b""
    delay: float = 0.0


class _Request(NamedTuple):
    method: str
    permission: str
    path: str
    query: Mapping[str, str]
    body: bytes
    project: str
    scope: str = ""
    location: str = ""
    name: str = ""

    @property
    def resource(self) -> str:
        return "/".join(filter(None, (self.location, self.name)))


class Api:
    def __init__(self, cloud: Cloud) -> None:
        self.cloud = cloud
        self._answered: dict[str, tuple[float, Reply]] = {}

    def handle(self, verb: str, url: str, body: bytes = b"") -> Reply:
        request = _route(verb, url, body)
        if not request:
            return _refusal(not_found(f"{verb} {url[:200]}"))
        with self.cloud as cloud:
            fault = next((f for f in cloud.faults if f.strikes(request.method, request.resource)), None)
            if fault and fault.times is not None:
                fault.times -= 1
                cloud.faults[:] = [other for other in cloud.faults if other.times != 0]
            try:
                reply = self._spoilt(request, url, fault) if fault else self._fresh(request, url, None)
            except HttpError as error:
                reply = _refusal(error)
            cloud.calls.append(Call(cloud.now, request.method, request.resource, reply.status))
            return reply

    def _spoilt(self, request: _Request, url: str, fault: faults.Fault) -> Reply:
        fault.refuse()
        if fault.kind == "lost_request":
            return Reply(0)
        if fault.kind == "stale" and url in self._answered:
            then, reply = self._answered[url]
            if self.cloud.now - then <= fault.seconds:
                return reply
        reply = self._fresh(request, url, fault)
        if fault.kind == "late_error":
            raise HttpError(*faults.REFUSALS["unavailable"])
        if fault.kind == "lost_reply":
            return Reply(0)
        return reply._replace(delay=fault.seconds) if fault.kind == "slow_reply" else reply

    def _fresh(self, request: _Request, url: str, fault: faults.Fault | None) -> Reply:
        cloud = self.cloud
        if request.project != cloud.project:
            raise not_found(f"projects/{request.project}")
        permission = request.permission.format(request.scope.partition("s/")[0])
        if cloud.granted is not None and permission not in cloud.granted:
            raise HttpError(403, "forbidden", f"Required '{permission}' permission for '{request.path}'")
        if request.method in faults.WRITES:
            mig, body = self._mig(request), _parsed(request.body)
            operation = writes.accept(cloud, mig, request.method, request.query, body, fault)
            return Reply(200, json.dumps(views.operation(cloud, operation)).encode())
        reply = Reply(200, json.dumps(self._read(request)).encode())
        if "Operation" not in request.method:
            self._answered[url] = cloud.now, reply
        return reply

    def _read(self, request: _Request) -> Json:
        cloud, template = self.cloud, f"{request.scope}/instanceTemplates/{request.name}"
        match request.method:
            case "get":
                return views.manager(cloud, self._mig(request))
            case "list":
                migs, more = _page(self._listed(request), request.query)
                return more | ({"items": [views.manager(cloud, mig) for mig in migs]} if migs else {})
            case "aggregatedList":
                migs, more = _page(self._listed(request), request.query)
                scopes: Json = {}
                for mig in migs:
                    scope = scopes.setdefault(scope_of(mig.location), {"instanceGroupManagers": []})
                    scope["instanceGroupManagers"].append(views.manager(cloud, mig))
                return more | {"items": scopes}
            case "listManagedInstances":
                mig = self._mig(request)
                vms, more = list(mig.vms.values()), {}
                if mig.fields.get("listManagedInstancesResults") == "PAGINATED":
                    vms, more = _page(vms, request.query)
                listed = [views.managed_instance(cloud, vm) for vm in vms]
                return more | ({"managedInstances": listed} if listed else {})
            case "listInstances":
                made = [vm for mig in cloud.migs.values() for vm in mig.vms.values() if vm.id]
                return self._by_zone(request, "instances", made, views.instance)
            case "listReservations":
                return self._by_zone(
                    request, "reservations", [*cloud.reservations.values()], views.reservation
                )
            case "listOperations":
                unfinished = request.query.get("filter", "").replace('"', "") == "status != DONE"
                known = (cloud.unfinished if unfinished else cloud.operations).values()
                found, more = _page(
                    [op for op in known if op.mig.location == request.location], request.query
                )
                return more | ({"items": [views.operation(cloud, op) for op in found]} if found else {})
            case "getOperation" | "waitOperation":
                operation = cloud.operations.get(request.name)
                if operation and scope_of(operation.mig.location) == request.scope:
                    return views.operation(cloud, operation)
            case "getInstance" if vm := cloud.instance(request.location, request.name):
                return views.instance(cloud, vm)
            case "getTemplate" if template in cloud.templates:
                return views.template(cloud, template)
            case "getMachineType" if machine := cloud.machine_type(request.name):
                return machine | {"zone": request.location}
            case "getAutoscaler" if self._mig(request).autoscaler:
                return views.autoscaler(cloud, self._mig(request))
            case "getRegion":
                return views.region(cloud, request.location)
            case "getProject":
                return {"name": cloud.project, "quotas": views.quotas(cloud, "global")}
        raise not_found(request.path)

    def _by_zone(
        self, request: _Request, kind: str, items: list[Zonal], view: Callable[[Cloud, Zonal], Json]
    ) -> Json:
        """An aggregated list. A zone with nothing on the page has a warning in place of a list."""
        cloud = self.cloud
        shown, more = _page([each for each in items if each.zone not in cloud.unreachable], request.query)
        zones: Json = {}
        for each in shown:
            zones.setdefault(each.zone, {kind: []})[kind].append(view(cloud, each))
        for zone in {*cloud.unreachable, *(zone for mig in cloud.migs.values() for zone in mig.zones)}:
            code = "UNREACHABLE" if zone in cloud.unreachable else "NO_RESULTS_ON_PAGE"
            zones.setdefault(zone, {"warning": {"code": code}})
        return more | {"items": {scope_of(zone): zones[zone] for zone in sorted(zones)}}

    def _mig(self, request: _Request) -> Mig:
        mig = self.cloud.migs.get(request.resource)
        if not mig or scope_of(mig.location) != request.scope:
            raise not_found(request.path)
        return mig

    def _listed(self, request: _Request) -> list[Mig]:
        names = re.fullmatch(r"""name eq ['"]?(.+?)['"]?""", request.query.get("filter") or "name eq .*")
        if not names:
            raise HttpError(400, "invalid", "The emulator knows only filters of the form: name eq REGEX")
        migs = self.cloud.migs.values()
        return [
            m for m in migs if request.scope in ("", scope_of(m.location)) and re.fullmatch(names[1], m.name)
        ]


def _route(verb: str, url: str, body: bytes) -> _Request | None:
    parts = urlsplit(url)
    path = unquote(parts.path)
    for method, expected, pattern, permission in _ROUTES:
        if verb == expected and (match := pattern.fullmatch(path)):
            resource = path.removeprefix("/compute/v1/").removesuffix(f"/{method}")
            return _Request(
                method, permission, resource, dict(parse_qsl(parts.query)), body, **match.groupdict()
            )
    return None


def _parsed(body: bytes) -> Json:
    try:
        return dict(json.loads(body or b"{}"))
    except (ValueError, TypeError) as error:
        raise HttpError(400, "parseError", "Invalid JSON payload received.") from error


def _page(items: Sequence[T], query: Mapping[str, str]) -> tuple[list[T], Json]:
    start, size = query.get("pageToken", "0"), query.get("maxResults", str(PAGE))
    if not re.fullmatch(r"[0-9]{1,9} [0-9]{1,9}", f"{start} {size}") or int(size) > PAGE:
        raise HttpError(400, "invalid", "Invalid value for field 'pageToken' or 'maxResults'.")
    end = int(start) + (int(size) or PAGE)
    return list(items[int(start) : end]), {"nextPageToken": str(end)} if end < len(items) else {}


def _refusal(error: HttpError) -> Reply:
    detail = {"domain": "global", "reason": error.reason, "message": str(error)}
    body = {"error": {"code": error.status, "message": str(error), "errors": [detail]}}
    return Reply(error.status, json.dumps(body).encode())
