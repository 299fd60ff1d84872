"""The Compute Engine API, through Google's client. Importing this module takes about two seconds.

Two habits of the client are avoided throughout. Its operation objects poll Google whatever the endpoint, so
writes use the `*_unary` methods. Its retries outlast any timeout, so they are turned off.
"""

import re
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import requests
from google.api_core import exceptions
from google.auth import default as default_credentials
from google.auth import exceptions as auth_exceptions
from google.auth.credentials import AnonymousCredentials
from google.cloud import compute_v1
from google.protobuf import json_format
from requests.adapters import BaseAdapter, HTTPAdapter

from fleet.config.migs import Mig, region_of
from provider.compute import (
    Denied,
    Failure,
    GceError,
    Instance,
    Json,
    MigInfo,
    NotFound,
    Operation,
    Origin,
    Quota,
    RateLimited,
    Rejected,
    Tally,
    Transient,
    Vm,
    name_in,
)

TIMEOUT = 10.0
CONNECTIONS = 32
_ONCE: dict[str, Any] = {"retry": None, "timeout": TIMEOUT}
_SCOPE = "https://www.googleapis.com/auth/compute"
_TEMPLATE = re.compile(r"(?:projects/([^/]+)/)?(?:global|regions/([^/]+))/instanceTemplates/([^/]+)$")
_NUMBERING = re.compile(r"-#+(\[\d+\])?$")
_CHANGING = (
    "currentActions",
    "status",
    "targetSize",
    "targetStoppedSize",
    "targetSuspendedSize",
    "fingerprint",
)
_INSTANCE_FIELDS = (
    "items/*/instances(name,zone,machineType,status,scheduling(provisioningModel,preemptible),"
    "resourceStatus/reservationConsumptionInfo),items/*/warning,nextPageToken,unreachables"
)
"""Whole instances are large, and their metadata holds secrets."""
_RESERVATION = re.compile(r"projects/([^/]+)/(?:zones/[^/]+/)?reservations/([^/]+)")
_UNBILLED = ("TERMINATED", "STOPPED", "SUSPENDED")

Observer = Callable[[str, float, str], None]
"""Told of each call: its method, its seconds, and the `kind` of its error or nothing."""


class Gce:
    """One project. With an `endpoint`, no credentials are looked up or sent. Safe to share among threads."""

    def __init__(
        self,
        project: str,
        endpoint: str | None = None,
        observe: Observer | None = None,
        adapter: BaseAdapter | None = None,
    ) -> None:
        self.project = project
        self._endpoint = endpoint
        self._observe = observe
        self._adapter = adapter or HTTPAdapter(pool_maxsize=CONNECTIONS)
        self._credentials: Any = AnonymousCredentials() if endpoint else None  # type: ignore[no-untyped-call]
        self._clients: dict[str, Any] = {}
        self._lock = threading.Lock()

    def migs(self, location: str = "") -> list[MigInfo]:
        if location:
            with self._calling("list"):
                pages = self._managers(location).list(request=self._at(location), **_ONCE)
                return [_summary(each) for each in pages]
        with self._calling("aggregatedList"):
            scopes = self._client("InstanceGroupManagers").aggregated_list(project=self.project, **_ONCE)
            return [_summary(each) for _, scope in scopes for each in scope.instance_group_managers]

    def mig(self, mig: Mig) -> MigInfo:
        with self._calling("get"):
            return _summary(self._managers(mig.location).get(request=self._about(mig), **_ONCE))

    def vms(self, mig: Mig) -> list[Vm]:
        with self._calling("listManagedInstances"):
            pager = self._managers(mig.location).list_managed_instances(request=self._about(mig), **_ONCE)
            return [_vm(each, mig) for page in pager.pages for each in _raw(page).managed_instances]

    def create(self, mig: Mig, vms: Sequence[Vm], request_id: str) -> Operation:
        with self._calling("createInstances"):
            request = self._write(mig, "create", {"instances": [{"name": vm.name} for vm in vms]}, request_id)
            return _operation(self._managers(mig.location).create_instances_unary(request=request, **_ONCE))

    def delete(self, mig: Mig, vms: Sequence[Vm], request_id: str) -> Operation:
        urls = [f"zones/{vm.zone}/instances/{vm.name}" for vm in vms]
        body = {"instances": urls, "skip_instances_on_validation_error": True}
        with self._calling("deleteInstances"):
            request = self._write(mig, "delete", body, request_id)
            return _operation(self._managers(mig.location).delete_instances_unary(request=request, **_ONCE))

    def operation(self, mig: Mig, name: str) -> Operation:
        with self._calling("getOperation"):
            request = self._at(mig.location) | {"operation": name}
            return _operation(self._operations(mig.location).get(request=request, **_ONCE))

    def unfinished_operations(self, location: str) -> list[Operation]:
        with self._calling("listOperations"):
            request = self._at(location) | {"filter": "status != DONE"}
            listed = map(_operation, self._operations(location).list(request=request, **_ONCE))
            return [each for each in listed if not each.done]

    def template(self, url: str) -> Json:
        match = _TEMPLATE.search(url)
        if not match:
            raise Rejected(f"{url[:200]!r} does not name an instance template")
        project, region, name = match.groups()
        request = {"project": project or self.project, "instance_template": name}
        with self._calling("getTemplate"):
            client = self._client("RegionInstanceTemplates" if region else "InstanceTemplates")
            return _rest(client.get(request=request | ({"region": region} if region else {}), **_ONCE))

    def instance(self, vm: Vm) -> Json:
        with self._calling("getInstance"):
            request = self._at(vm.zone) | {"instance": vm.name}
            return _rest(self._client("Instances").get(request=request, **_ONCE))

    def machine_type(self, zone: str, name: str) -> Json:
        with self._calling("getMachineType"):
            request = self._at(zone) | {"machine_type": name}
            return _rest(self._client("MachineTypes").get(request=request, **_ONCE))

    def reservations(self) -> list[Json]:
        with self._calling("listReservations"):
            pager = self._client("Reservations").aggregated_list(project=self.project, **_ONCE)
            found = (each for scope in _every_scope(pager) for each in scope.reservations)
            return [json_format.MessageToDict(each) for each in found]

    def instances(self) -> list[Instance]:
        with self._calling("listInstances"):
            fields = [("x-goog-fieldmask", _INSTANCE_FIELDS)]
            pager = self._client("Instances").aggregated_list(project=self.project, metadata=fields, **_ONCE)
            return [
                _instance(each, self.project) for scope in _every_scope(pager) for each in scope.instances
            ]

    def quotas(self, region: str) -> dict[str, Quota]:
        with self._calling("getRegion"):
            found = self._client("Regions").get(request=self._at(region), **_ONCE)
            return {each.metric: Quota(each.limit, each.usage) for each in found.quotas}

    def project_quotas(self) -> dict[str, Quota]:
        with self._calling("getProject"):
            found = self._client("Projects").get(project=self.project, **_ONCE)
            return {each.metric: Quota(each.limit, each.usage) for each in found.quotas}

    def _at(self, location: str) -> Json:
        return {"project": self.project, "region" if _is_region(location) else "zone": location}

    def _about(self, mig: Mig) -> Json:
        return self._at(mig.location) | {"instance_group_manager": mig.name}

    def _write(self, mig: Mig, verb: str, body: Json, request_id: str) -> Json:
        key = f"{'region_' if mig.regional else ''}instance_group_managers_{verb}_instances_request_resource"
        return self._about(mig) | {key: body, "request_id": request_id}

    def _managers(self, location: str) -> Any:
        return self._client(
            "RegionInstanceGroupManagers" if _is_region(location) else "InstanceGroupManagers"
        )

    def _operations(self, location: str) -> Any:
        return self._client("RegionOperations" if _is_region(location) else "ZoneOperations")

    def _client(self, service: str) -> Any:
        with self._lock:
            if service not in self._clients:
                self._credentials = self._credentials or default_credentials(scopes=[_SCOPE])[0]
                client = getattr(compute_v1, f"{service}Client")(
                    credentials=self._credentials, client_options={"api_endpoint": self._endpoint}
                )
                session = client.transport._session
                session.mount(self._endpoint or "https://", self._adapter)
                # A proxy named in the environment is for reaching Google, not an emulator.
                session.trust_env = not self._endpoint
                self._clients[service] = client
            return self._clients[service]

    @contextmanager
    def _calling(self, method: str) -> Iterator[None]:
        started, kind = time.perf_counter(), ""
        try:
            yield
        except (
            exceptions.GoogleAPIError,
            auth_exceptions.GoogleAuthError,
            requests.RequestException,
            json_format.ParseError,
            UnicodeDecodeError,
            # The client trips over JSON that is not shaped like Google's, such as a proxy's error.
            AttributeError,
            RecursionError,
        ) as cause:
            error = _typed(cause)
            kind = error.kind
            raise error from cause
        except GceError as error:
            kind = error.kind
            raise
        finally:
            if self._observe:
                self._observe(method, time.perf_counter() - started, kind)


def _typed(cause: Exception) -> GceError:
    if isinstance(cause, auth_exceptions.GoogleAuthError):
        passing = cause.retryable or isinstance(cause, auth_exceptions.TransportError)
        return (Transient if passing else Denied)(f"Google credentials do not work: {cause}")
    if not isinstance(cause, exceptions.GoogleAPICallError):
        return Transient(f"no usable reply from Compute Engine: {type(cause).__name__}")
    details = next((each for each in cause.errors if isinstance(each, dict)), {})
    status, reason = cause.code or 500, str(details.get("reason", "")).lower()
    message = f"{details.get('message') or cause.message}"[:500]
    if status == 429 or "ratelimit" in reason:
        return RateLimited(message)
    if status >= 500 or status == 408 or reason == "resourcenotready":
        return Transient(message)
    if status in (401, 403) and "quota" not in reason:
        return Denied(message)
    return NotFound(message) if status == 404 else Rejected(message)


def _is_region(location: str) -> bool:
    return region_of(location) == location


def _raw(message: Any) -> Any:
    """The protobuf inside the client's wrapper, which is twenty times quicker to read."""
    return type(message).pb(message)


def _rest(message: Any) -> Json:
    return json_format.MessageToDict(_raw(message))


def _every_scope(pager: Any) -> Iterator[Any]:
    for page in map(_raw, pager.pages):
        silent = [name for name, scope in page.items.items() if scope.warning.code == "UNREACHABLE"]
        if unreachable := [*page.unreachables, *silent]:
            raise Transient(f"{unreachable[0][:100]} does not answer")
        yield from page.items.values()


def _instance(raw: Any, project: str) -> Instance:
    zone, scheduling = name_in(raw.zone), raw.scheduling
    spot = scheduling.preemptible or scheduling.provisioning_model == "SPOT"
    held = _RESERVATION.search(raw.resource_status.reservation_consumption_info.consumed_reservation)
    # The project may be named by its number.
    reservation = f"{zone}/{held[2]}" if held and (held[1] == project or held[1].isdecimal()) else ""
    on_demand = not spot and raw.status not in _UNBILLED
    return Instance(
        raw.name, zone, name_in(raw.machine_type), on_demand, raw.status == "RUNNING", reservation
    )


def _summary(manager: Any) -> MigInfo:
    raw = _raw(manager)
    mig = Mig(name_in(raw.zone or raw.region), raw.name)
    zones = [name_in(each.zone) for each in raw.distribution_policy.zones] if raw.region else [mig.location]
    actions = {field.name.upper(): count for field, count in raw.current_actions.ListFields() if count}
    actions.pop("NONE", None)
    settings = {key: value for key, value in _rest(manager).items() if key not in _CHANGING}
    for version in settings.get("versions", ()):
        version.get("targetSize", {}).pop("calculated", None)
    tally = Tally(raw.target_size, frozenset(actions.items()))
    base_name = _NUMBERING.sub("", raw.base_instance_name) or raw.name
    return MigInfo(mig, tuple(sorted(zones)), base_name, tally, raw.status.autoscaler, settings)


def _vm(raw: Any, mig: Mig) -> Vm:
    zone = re.search(r"zones/([^/]+)/", raw.instance)
    vm = Vm(
        raw.name or name_in(raw.instance),
        zone[1] if zone else mig.location,
        raw.current_action or "NONE",
        raw.instance_status,
        parked=raw.target_status in ("STOPPED", "SUSPENDED"),
    )
    if raw.version.instance_template and not vm.unborn:
        picked = name_in(raw.properties_from_flexibility_policy.machine_type)
        vm = vm._replace(origin=Origin(raw.version.instance_template, picked))
    # An error is that of the last attempt, which a later one may have overcome.
    if vm.creating and not vm.running:
        return vm._replace(failure=_failure(raw.last_attempt.errors.errors))
    return vm


def _failure(errors: Sequence[Any]) -> Failure | None:
    failures = [Failure(each.code or "OTHER", each.message[:500]) for each in errors]
    return max(failures, key=lambda each: each.stockout or each.quota, default=None)


def _operation(operation: Any) -> Operation:
    raw = _raw(operation)
    failure = _failure(raw.error.errors)
    if failure is None and raw.http_error_status_code >= 400:
        failure = Failure("OTHER", raw.http_error_message)
    return Operation(raw.name, operation.status == compute_v1.Operation.Status.DONE, failure, raw.target_link)
