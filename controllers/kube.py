"""The way to the Kubernetes API server. Every call blocks, so make it off the event loop.

The `kubernetes` client supplies credentials and transport. Its models are too slow and too large for a big
cluster, so replies stay bytes until msgspec decodes the few fields that a caller asks for.
"""

import logging
import os
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec
import urllib3
from kubernetes import client
from kubernetes import config as untyped_config
from kubernetes.config.incluster_config import SERVICE_HOST_ENV_NAME, SERVICE_TOKEN_FILENAME

from fleet.config.servers import Kubernetes

log = logging.getLogger(__name__)
config: Any = untyped_config

MERGE_PATCH = "application/merge-patch+json"
JSON_PATCH = "application/json-patch+json"
MANAGER = "spillway"

PAGE_SIZE = 500
CONNECT_TIMEOUT = 3.0
READ_TIMEOUT = 30.0
WRITE_TIMEOUT = 5.0
WATCH_GRACE = 3.0
"""How long a watch may stay silent beyond its agreed end before its connection counts as hung."""

T = TypeVar("T")


class KubeError(Exception):
    """A call failed. `status` is the HTTP status, or 0 when no usable answer came."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class _Status(msgspec.Struct):
    code: int = 0
    message: str = ""


class _ListMeta(msgspec.Struct):
    version: str = msgspec.field(default="", name="resourceVersion")
    next: str = msgspec.field(default="", name="continue")


class Page(msgspec.Struct):
    metadata: _ListMeta = msgspec.field(default_factory=_ListMeta)
    items: list[msgspec.Raw] | None = None


class Change(msgspec.Struct):
    type: str
    object: msgspec.Raw


class Write(NamedTuple):
    method: str
    path: str
    body: Any


class Kube:
    """Paths are the API's own, such as `/api/v1/nodes/n1`. Keyword arguments become query parameters."""

    def __init__(self, api: Any, namespace: str) -> None:
        self.api = api
        self.namespace = namespace
        """Where Spillway's own objects live."""

    def get(self, path: str, **query: str) -> bytes:
        with self._open("GET", path, query, READ_TIMEOUT) as reply:
            return reply.data

    def pages(self, path: str, **query: str) -> Iterator[Page]:
        """One consistent listing, a page at a time."""
        query["limit"] = str(PAGE_SIZE)
        while True:
            page = _decode(self.get(path, **query), Page)
            yield page
            if not page.metadata.next:
                return
            query["continue"] = page.metadata.next

    def list(self, path: str, kind: type[T], **query: str) -> Iterator[T]:
        """Every object at `path`, decoded as `kind`: a msgspec struct, or `dict`."""
        for page in self.pages(path, **query):
            for item in page.items or ():
                yield _decode(item, kind)

    def watch(self, path: str, version: str, seconds: int, **query: str) -> Iterator[Change]:
        """The changes after `version`, until the server ends the watch `seconds` from now."""
        query |= {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": version,
            "timeoutSeconds": str(seconds),
        }
        with self._open("GET", path, query, seconds + WATCH_GRACE) as reply:
            for line in reply:
                change = _decode(line, Change)
                if change.type == "ERROR":
                    status = _decode(change.object, _Status)
                    raise KubeError(status.code, f"watch {path}: {status.message}")
                yield change

    def create(self, path: str, body: Any, **query: str) -> bytes:
        return self._write(Write("POST", path, body), "application/json", query)

    def patch(self, path: str, body: Any, style: str = MERGE_PATCH, **query: str) -> bytes:
        return self._write(Write("PATCH", path, body), style, {"fieldManager": MANAGER} | query)

    def delete(self, path: str, body: Any = None, **query: str) -> bytes:
        return self._write(Write("DELETE", path, body), "application/json", query)

    def _write(self, write: Write, style: str, query: Mapping[str, str]) -> bytes:
        with self._open(write.method, write.path, query, WRITE_TIMEOUT, write.body, style) as reply:
            return reply.data

    @contextmanager
    def _open(
        self,
        method: str,
        path: str,
        query: Mapping[str, str],
        timeout: float,
        body: Any = None,
        style: str = "application/json",
    ) -> Iterator[urllib3.HTTPResponse]:
        try:
            request = self.api.param_serialize(
                method,
                path,
                query_params=list(query.items()),
                header_params={"Accept": "application/json", "Content-Type": style},
                body=body,
                auth_settings=["BearerToken"],
            )
            reply = self.api.call_api(*request, _request_timeout=(CONNECT_TIMEOUT, timeout)).response
            with reply:
                if not 200 <= reply.status < 300:
                    raise KubeError(reply.status, f"{method} {path}: {_complaint(reply)}")
                yield reply
        except (urllib3.exceptions.HTTPError, client.ApiException, config.ConfigException, OSError) as error:
            raise KubeError(0, f"{method} {path}: no answer from the API server: {error}") from error


class DryRun(Kube):
    """Reads the real cluster. Writes are logged and kept in `withheld`, and never sent."""

    def __init__(self, kube: Kube) -> None:
        super().__init__(kube.api, kube.namespace)
        self.withheld: deque[Write] = deque(maxlen=200)

    def _write(self, write: Write, style: str, query: Mapping[str, str]) -> bytes:
        self.withheld.append(write)
        log.info("dry run: would write to the cluster", extra=write._asdict())
        return b"{}"


def connect(settings: Kubernetes, context: str | None = None) -> Kube | None:
    """The configured kubeconfig's cluster, else the pod's own, else None. Makes no request."""
    configuration = client.Configuration(retries=False, connection_pool_maxsize=16)
    try:
        if settings.kubeconfig:
            path = str(settings.kubeconfig)
            if not any(map(os.path.exists, path.split(os.pathsep))):  # KUBECONFIG may list several.
                settings.kubeconfig.stat()
            config.load_kube_config(path, context, client_configuration=configuration, persist_config=False)
            namespace = config.list_kube_config_contexts(path)[1]["context"].get("namespace")
        elif os.environ.get(SERVICE_HOST_ENV_NAME):
            config.load_incluster_config(configuration)
            namespace = Path(SERVICE_TOKEN_FILENAME).with_name("namespace").read_text().strip()
        else:
            return None
        api = client.ApiClient(configuration)
    except Exception as error:  # The loader lets out whatever a malformed file makes it trip over.
        source = f"kubeconfig {settings.kubeconfig}" if settings.kubeconfig else "the pod's service account"
        raise KubeError(0, f"cannot use {source}: {error}") from error
    api.user_agent = MANAGER
    return Kube(api, settings.namespace or namespace or "default")


def _decode(data: bytes | msgspec.Raw, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(data, type=kind)
    except msgspec.DecodeError as error:
        raise KubeError(0, f"the API server's answer cannot be read: {error}") from error


def _complaint(reply: urllib3.HTTPResponse) -> str:
    try:
        return _decode(reply.data, _Status).message or f"HTTP {reply.status}"
    except KubeError:
        return f"HTTP {reply.status}"
