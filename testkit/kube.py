"""Just enough of a Kubernetes client: paths in, dicts out. It shares no code with the product's."""

import contextlib
import json
import threading

import requests

_GROUPS = {
    "apis/apps/v1": ("deployments", "daemonsets", "replicasets", "statefulsets"),
    "apis/batch/v1": ("jobs", "cronjobs"),
    "apis/storage.k8s.io/v1": ("storageclasses", "csinodes", "csidrivers"),
    "apis/policy/v1": ("poddisruptionbudgets",),
    "apis/coordination.k8s.io/v1": ("leases",),
    "apis/scheduling.k8s.io/v1": ("priorityclasses",),
    "apis/autoscaling/v2": ("horizontalpodautoscalers",),
    "apis/rbac.authorization.k8s.io/v1": ("roles", "rolebindings", "clusterroles", "clusterrolebindings"),
}
_UNNAMESPACED = (
    *("nodes", "namespaces", "priorityclasses", "clusterroles", "clusterrolebindings"),
    *("persistentvolumes", "storageclasses", "csinodes", "csidrivers"),
)


class KubeError(Exception):
    def __init__(self, response):
        super().__init__(f"{response.request.method} {response.url}: {response.text[:1000]}")
        self.status = response.status_code


@contextlib.contextmanager
def unless(*statuses):
    """Ignore a refusal with one of these statuses."""
    try:
        yield
    except KubeError as error:
        if error.status not in statuses:
            raise


class Kube:
    """`what` is `pods`, `pods/web-1` or `pods/web-1/status`; or a whole path, from its first slash."""

    def __init__(self, url, token, ca):
        self.url, self.token, self.ca = url, token, str(ca)
        self._local = threading.local()

    def get(self, what, namespace="default", **query):
        return self.request("GET", what, namespace, params=query).json()

    def list(self, what, namespace="", **query):
        return self.get(what, namespace, **query)["items"]

    def create(self, what, body, namespace="default"):
        return self.request("POST", what, namespace, json=body).json()

    def patch(self, what, body, namespace="default", kind="merge"):
        headers = {"Content-Type": f"application/{kind}-patch+json"}
        return self.request("PATCH", what, namespace, data=json.dumps(body), headers=headers).json()

    def delete(self, what, namespace="default", **query):
        self.request("DELETE", what, namespace, params=query)

    def request(self, verb, what, namespace="default", **options):
        if not hasattr(self._local, "session"):
            self._local.session = requests.Session()
            self._local.session.trust_env = False
            self._local.session.verify = self.ca
            self._local.session.headers["Authorization"] = f"Bearer {self.token}"
        response = self._local.session.request(verb, self.url + _path(what, namespace), timeout=60, **options)
        if not response.ok:
            raise KubeError(response)
        return response


def _path(what, namespace):
    if what.startswith("/"):
        return what
    resource = what.partition("/")[0]
    group = next((group for group, resources in _GROUPS.items() if resource in resources), "api/v1")
    scope = f"namespaces/{namespace}/" if namespace and resource not in _UNNAMESPACED else ""
    return f"/{group}/{scope}{what}"
