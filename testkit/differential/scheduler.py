"""The real scheduler, asked about one pod at a time.

An extender is shown the nodes that passed every filter, so it learns all of them and not only the winner.
"""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Verdict(NamedTuple):
    pod: bytes
    """As the API server admitted it."""
    feasible: frozenset
    bound_to: str
    message: str


class Scheduler:
    def __init__(self, plane):
        self._plane, self._kube, self._offered, self._withheld = plane, plane.kube, {}, ()

    def __enter__(self):
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Extender)
        self._server.filter = self._filter
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{self._server.server_port}"
        self._plane.start_scheduler(
            {
                "profiles": [{"plugins": {"postFilter": {"disabled": [{"name": "*"}]}}}],
                "extenders": [{"urlPrefix": url, "filterVerb": "filter", "nodeCacheCapable": True}],
            }
        )
        query = {"watch": "true", "resourceVersion": "0", "timeoutSeconds": 86400}
        self._watch = self._kube.request("GET", "pods", "", params=query, stream=True)
        self._changes = self._watch.iter_lines(None)
        return self

    def __exit__(self, *_):
        self._watch.close()
        self._server.shutdown()
        self._server.server_close()

    def ask(self, pod, withheld=(), keep=False):
        """Have a pod scheduled, to any node but those withheld, and then remove it."""
        self._withheld, namespace = withheld, pod["metadata"]["namespace"]
        admitted = self._kube.request("POST", "pods", namespace, json=pod)
        meta = admitted.json()["metadata"]
        node, message = self._outcome(meta["uid"])
        if not (keep and node):
            self._kube.delete(f"pods/{meta['name']}", namespace, gracePeriodSeconds=0)
        return Verdict(admitted.content, frozenset(self._offered.pop(meta["uid"], ())), node, message)

    def _outcome(self, uid):
        for line in self._changes:
            pod = json.loads(line)["object"]
            if pod["metadata"].get("uid") == uid and (conditions := pod["status"].get("conditions")):
                return pod["spec"].get("nodeName", ""), conditions[0].get("message", "")
        raise ConnectionError("the watch of pods ended")

    def _filter(self, call):
        self._offered.setdefault(call["Pod"]["metadata"]["uid"], call["NodeNames"])
        return {"NodeNames": [name for name in call["NodeNames"] if name not in self._withheld]}


class _Extender(BaseHTTPRequestHandler):
    def do_POST(self):
        call = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(self.server.filter(call)).encode())

    def log_message(self, *_):
        pass
