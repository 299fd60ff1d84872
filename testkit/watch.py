"""Follow one kind of object through a list and a watch."""

import json
import threading
import time

import requests

from testkit.kube import KubeError


class Watch:
    """`objects` is current, by uid. `changed(object, gone)` hears of each change, in another thread."""

    def __init__(self, kube, resource, changed=None, **query):
        self.kube, self.resource, self.query = kube, resource, query
        self.changed = changed or (lambda *_: None)
        self.objects = {}
        self.error = None
        self._version = None
        self._stopped = threading.Event()

    def start(self):
        """Returns once the first list is in."""
        self._list()
        threading.Thread(target=self._follow, daemon=True).start()
        return self

    def stop(self):
        self._stopped.set()

    def _follow(self):
        while not self._stopped.wait(0.1):
            try:
                self._watch() if self._version else self._list()
            except (requests.RequestException, KubeError):
                self._version = None  # The API server is away.
            except Exception as error:
                self.error = error

    def _list(self):
        listing = self.kube.get(self.resource, "", **self.query)
        found = {each["metadata"]["uid"]: each for each in listing["items"]}
        for uid in self.objects.keys() - found.keys():
            self._note(self.objects[uid], gone=True)
        for each in found.values():
            self._note(each, gone=False)
        self._version = listing["metadata"]["resourceVersion"]

    def _watch(self):
        query = {"watch": 1, "timeoutSeconds": 50, "resourceVersion": self._version, "allowWatchBookmarks": 1}
        with self.kube.request("GET", self.resource, "", params=self.query | query, stream=True) as stream:
            for event in map(json.loads, stream.iter_lines(chunk_size=None)):
                if event["type"] == "ERROR" or self._stopped.is_set():
                    self._version = None
                    return
                self._version = event["object"]["metadata"]["resourceVersion"]
                if event["type"] != "BOOKMARK":
                    self._note(event["object"], gone=event["type"] == "DELETED")

    def _note(self, one, gone):
        if gone:
            self.objects.pop(one["metadata"]["uid"], None)
        else:
            self.objects[one["metadata"]["uid"]] = one
        self.changed(one, gone)


class ReadyCount(Watch):
    """How many pods of a workload are Ready, through every change since it started."""

    def __init__(self, kube, app):
        super().__init__(kube, "pods", self._count, labelSelector=f"app={app}")
        self.history = []
        """The time and the count, at each change of the count."""

    @property
    def now(self):
        return self.history[-1][1]

    @property
    def least(self):
        return min(count for _, count in self.history)

    def _list(self):
        super()._list()
        self._count()

    def _count(self, *_):
        count = sum(map(serving, self.objects.values()))
        # Half a list is no state that the cluster was in.
        if self._version and not (self.history and self.now == count):
            self.history.append((time.time(), count))


def is_ready(pod_or_node):
    conditions = pod_or_node["status"].get("conditions", [])
    return any(c["type"] == "Ready" and c["status"] == "True" for c in conditions)


def serving(pod):
    """A Service drops a pod as soon as its deletion begins."""
    return is_ready(pod) and "deletionTimestamp" not in pod["metadata"]
