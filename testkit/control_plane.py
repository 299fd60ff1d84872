"""etcd, the API server, the scheduler and the controller manager, all on loopback."""

import json
import secrets
import shutil
import subprocess
from datetime import datetime
from typing import NamedTuple

import yaml
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from testkit.kube import Kube
from testkit.processes import Process, free_port, until
from testkit.tools import tool

# One user for each program, so that the audit log tells them apart.
USERS = ("admin", "scheduler", "controller-manager", "kubelet", "autoscaler", "spillway")
CONTROLLERS = (
    "deployment,replicaset,daemonset,statefulset,job,disruption,garbagecollector,namespace,"
    "serviceaccount,nodelifecycle,taint-eviction-controller,podgc,cronjob,ttl-after-finished,"
    "persistentvolume-binder,pvc-protection,pv-protection"
)
_WRITES = ["create", "update", "patch", "delete", "deletecollection"]
_AUDIT = {"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"]}
# Less garbage collection, as several control planes may share a small machine.
_LIGHT = {"GOGC": "200"}


class Request(NamedTuple):
    time: float
    user: str
    verb: str
    resource: str
    """Such as `nodes` or `pods/eviction`."""
    name: str
    status: int


class ControlPlane:
    def __init__(self, folder):
        self.folder, self.port, self.processes = folder, free_port(), {}
        self.url = f"https://127.0.0.1:{self.port}"
        self.ca = folder / "certs" / "apiserver.crt"
        self.tokens = {user + how: secrets.token_hex(16) for user in USERS for how in ("", "+confined")}
        self.kube = self.client("admin")
        self.audit_reads = True

    def start(self):
        """Only etcd and the API server. `start_scheduler` and `start_controllers` add the rest."""
        etcd, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        self._run(
            "etcd",
            "--data-dir=etcd",
            f"--listen-client-urls={etcd}",
            f"--advertise-client-urls={etcd}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
        )
        key = ec.generate_private_key(ec.SECP256R1()).private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.TraditionalOpenSSL,
            serialization.NoEncryption(),
        )
        (self.folder / "accounts.key").write_bytes(key)
        logged = {"level": "Metadata"} | ({} if self.audit_reads else {"verbs": _WRITES})
        rules = [{"level": "None", "users": ["system:apiserver"]}, logged]
        (self.folder / "audit.yaml").write_text(json.dumps(_AUDIT | {"rules": rules}))
        rows = [f"{self.tokens[user]},{user},{user},system:masters\n" for user in USERS]
        rows += [f"{self.tokens[f'{user}+confined']},{user},{user}\n" for user in USERS]
        (self.folder / "tokens.csv").write_text("".join(rows))
        server = self._run(
            "kube-apiserver",
            f"--etcd-servers={etcd}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--secure-port={self.port}",
            "--cert-dir=certs",
            "--authorization-mode=RBAC",
            "--token-auth-file=tokens.csv",
            f"--service-account-issuer={self.url}",
            "--service-account-key-file=accounts.key",
            "--service-account-signing-key-file=accounts.key",
            "--service-cluster-ip-range=10.96.0.0/24",
            # Otherwise no pod could be made in a namespace until the controller manager has visited it.
            "--disable-admission-plugins=ServiceAccount",
            "--enable-priority-and-fairness=false",
            "--audit-policy-file=audit.yaml",
            "--audit-log-path=audit.jsonl",
        )
        server.wait_for(f"{self.url}/readyz", verify=str(self.ca))
        until(lambda: len(self.kube.list("namespaces")) >= 4, what="the built-in namespaces")
        return self

    def start_scheduler(self, config=None):
        """Start or restart it, with a KubeSchedulerConfiguration as a dict."""
        config = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"} | (
            config or {}
        )
        config["clientConnection"] = {"kubeconfig": str(self.kubeconfig("scheduler"))}
        config["leaderElection"] = {"leaderElect": False}
        (self.folder / "scheduler.yaml").write_text(yaml.safe_dump(config))
        self._run("kube-scheduler", "--config=scheduler.yaml", "--secure-port=0")

    def start_controllers(self):
        self._run(
            "kube-controller-manager",
            f"--kubeconfig={self.kubeconfig('controller-manager')}",
            f"--controllers={CONTROLLERS}",
            "--leader-elect=false",
            "--secure-port=0",
            "--kube-api-qps=100",
            "--node-monitor-period=1s",
            # The stand-in kubelet sends no heartbeats; it says so itself when a node is not ready.
            "--node-monitor-grace-period=24h",
            "--node-startup-grace-period=24h",
        )

    def stop(self):
        for process in self.processes.values():
            process.kill()
        shutil.rmtree(self.folder / "etcd", ignore_errors=True)

    def client(self, user):
        return Kube(self.url, self.token(user), self.ca)

    def token(self, user):
        """`user` is one of USERS, who may do anything, or a service account as `namespace/name`.

        `USER+confined` has the same name, but only the roles that are bound to it.
        """
        if user not in self.tokens:
            namespace, name = user.split("/")
            grant = self.kube.create(
                f"serviceaccounts/{name}/token", {"spec": {"expirationSeconds": 86400}}, namespace
            )
            self.tokens[user] = grant["status"]["token"]
        return self.tokens[user]

    def kubeconfig(self, user="admin", port=None):
        port = port or self.port
        cluster = {"server": f"https://127.0.0.1:{port}", "certificate-authority": str(self.ca)}
        context = {"cluster": "test", "user": "test", "namespace": user.rpartition("/")[0] or "default"}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": self.token(user)}}],
            "contexts": [{"name": "test", "context": context}],
        }
        path = self.folder / f"{user.replace('/', '-')}-{port}.kubeconfig"
        path.write_text(yaml.safe_dump(config))
        return path

    def kubectl(self, *arguments, input=None):
        command = [tool("kubectl"), f"--kubeconfig={self.kubeconfig()}", "--cache-dir=kubectl", *arguments]
        result = subprocess.run(
            command, input=input, capture_output=True, text=True, cwd=self.folder, timeout=120
        )
        assert result.returncode == 0, result.stderr
        return result.stdout

    def requests(self, user=None):
        """Every request so far, from the audit log."""
        if user and "/" in user:
            user = "system:serviceaccount:" + user.replace("/", ":")
        found = []
        for line in (self.folder / "audit.jsonl").read_text().split("\n")[:-1]:
            event = json.loads(line)
            who, target = event["user"].get("username"), event.get("objectRef", {})
            if user in (None, who):
                at = datetime.fromisoformat(event["stageTimestamp"]).timestamp()
                resource = "/".join(filter(None, (target.get("resource"), target.get("subresource"))))
                status = event.get("responseStatus", {}).get("code", 0)
                found.append(Request(at, who, event["verb"], resource, target.get("name", ""), status))
        return found

    def writes(self, user=None):
        return [request for request in self.requests(user) if request.verb in _WRITES]

    def _run(self, program, *flags):
        if program in self.processes:
            self.processes[program].kill()
        self.processes[program] = Process(self.folder, program, [tool(program), *flags], _LIGHT).start()
        return self.processes[program]
