"""One random small cluster as Kubernetes' JSON, with pods to probe it with."""

from random import Random

from testkit.differential.pods import DONGLE, GPU, HOST, NODE_LABELS, STORED, TAINTS, ZONE, ZONES, Pods

DRIVERS = ("a.csi.example.com", "b.csi.example.com")
_OLD_ZONE = "failure-domain.beta.kubernetes.io/zone"
_RESIDENTS_RULES = {"requests": 0.35, "extended": 0.1, "ports": 0.4, "anti_affinity": 0.12, "volumes": 0.35}


class Layout:
    """The same seed gives the same cluster, and the same probes in the same order."""

    def __init__(self, seed):
        random = Random(seed)
        names = [f"n{n}" for n in range(random.randint(2, 5))]
        self.draw = draw = Pods(random, names, ["missing"])
        self.nodes = [self._node(name) for name in names]
        self.newcomer = self._node("bought")
        """A node that is yet to be bought."""
        self.newcomer["spec"]["unschedulable"] = False
        self.newcomer["metadata"]["labels"].setdefault(ZONE, draw.pick(*ZONES))
        self.limits = [self._limits(name) for name in names if draw.chance(0.85)]
        self.classes = [self._class(name) for name in ("waits", "waits-too", "immediate")]
        self.volumes = [self._volume(f"disk-{n}") for n in range(5)]
        self.claims = [_bound_claim(volume) for volume in self.volumes]
        self.claims += [self._open_claim(f"open-{n}") for n in range(3)]
        self.deleted_claims = [each["metadata"]["name"] for each in self.claims if draw.chance(0.04)]
        draw.claims = [each["metadata"]["name"] for each in self.volumes]
        self.residents = [self._resident(f"r{n}") for n in range(random.randint(1, 4) * len(names))]
        self.terminating = [pod for pod in self.residents if draw.chance(0.15)]
        # Residents may share a host port, which the scheduler would free as soon as one of them ended.
        self.finished = [pod for pod in self.residents if draw.chance(0.05) and "ports" not in str(pod)]
        self.daemon_sets = [self._daemon_set(n) for n in range(draw.pick(1, 2, 3))]
        self.daemons = [_daemon(self.daemon_sets[-1], name) for name in names if draw.chance(0.5)]
        draw.claims = [each["metadata"]["name"] for each in self.claims]

    def probe(self, name):
        """A pod, and the kinds of rule that it has."""
        draw = self.draw
        rules = set(draw.some([*Pods.RULES, "spread", "spread", "affinity", "volumes"], 3))
        if draw.chance(0.3):
            rules.add("tolerations")
        pod = draw.pod(name, rules)
        if "volumes" in rules and draw.chance(0.04):
            pod["spec"]["volumes"][0]["persistentVolumeClaim"]["claimName"] = "missing"
        return pod, sorted(rules)

    def replicas(self, name, count):
        """Pods that are alike, with no volumes, and the kinds of rule that they have."""
        rules = {*self.draw.some(("requests", "extended", "ports", "anti_affinity", "spread")), "tolerations"}
        pod = self.draw.pod(name, rules)
        metas = [pod["metadata"] | {"name": f"{name}-{n}"} for n in range(count)]
        return [(pod | {"metadata": meta}, sorted(rules)) for meta in metas]

    def needs_provisioning(self, pod):
        volumes = pod["spec"].get("volumes", ())
        return any(each["persistentVolumeClaim"]["claimName"].startswith("open") for each in volumes)

    def _node(self, name):
        draw = self.draw
        labels = {key: draw.pick(*values) for key, values in NODE_LABELS.items() if draw.chance(0.85)}
        size = {
            "cpu": draw.pick("2", "3500m", "4", "8"),
            "memory": draw.pick("4Gi", "8Gi", "16G"),
            "pods": draw.pick("4", "6", *["110"] * 6),
            "ephemeral-storage": draw.pick("10Gi", "20Gi"),
        }
        size |= {device: draw.pick("1", "2", "4") for device in (GPU, DONGLE) if draw.chance(0.6)}
        return {
            "metadata": {"name": name, "labels": labels | {HOST: name}},
            "spec": {
                "taints": draw.some(TAINTS) if draw.chance(0.3) else [],
                "unschedulable": draw.chance(0.1),
            },
            "status": {"capacity": size, "conditions": [{"type": "Ready", "status": "True"}]},
        }

    def _limits(self, node):
        counts = [{}, *({"allocatable": {"count": n}} for n in (1, 1, 2, 2, 3))]
        drivers = [{"name": name, "nodeID": node} | self.draw.pick(*counts) for name in DRIVERS]
        return {"metadata": {"name": node}, "spec": {"drivers": drivers}}

    def _class(self, name):
        draw = self.draw
        allowed = [{"key": key, "values": draw.some(NODE_LABELS[key])} for key in (ZONE, "disk")]
        terms = draw.pick([], [allowed[:1]], [allowed], [allowed[:1], allowed[1:]])
        return {
            "metadata": {"name": name},
            "provisioner": draw.pick(*DRIVERS, *DRIVERS, *DRIVERS, "kubernetes.io/no-provisioner"),
            "volumeBindingMode": "Immediate" if name == "immediate" else "WaitForFirstConsumer",
            "allowedTopologies": [{"matchLabelExpressions": term} for term in terms],
        }

    def _volume(self, name):
        draw = self.draw
        labels = {draw.pick(ZONE, _OLD_ZONE): "__".join(draw.some(ZONES))} if draw.chance(0.3) else {}
        spec = {
            "capacity": {"storage": "1Gi"},
            "accessModes": ["ReadWriteOncePod" if draw.chance(0.15) else "ReadWriteOnce"],
            "csi": {"driver": draw.pick(DRIVERS[0], *DRIVERS), "volumeHandle": name},
            "claimRef": {"namespace": STORED, "name": name},
        }
        if draw.chance(0.4):
            terms = [
                {"matchExpressions": [{"key": key, "operator": "In", "values": draw.some(NODE_LABELS[key])}]}
                for key in draw.some((ZONE, "disk"))
            ]
            spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": terms}}
        return {"metadata": {"name": name, "labels": labels}, "spec": spec}

    def _open_claim(self, name):
        draw = self.draw
        claim = _claim(name, storageClassName=draw.pick(*["waits", "waits-too"] * 4, "immediate", "unknown"))
        if draw.chance(0.2):
            claim["metadata"]["annotations"] = {"volume.kubernetes.io/selected-node": draw.pick(*draw.nodes)}
        return claim

    def _resident(self, name):
        """It is bound whether or not it fits, so some nodes are overcommitted."""
        pod = self.draw.pod(name, [rule for rule, odds in _RESIDENTS_RULES.items() if self.draw.chance(odds)])
        pod["spec"]["nodeName"] = self.draw.pick(*self.draw.nodes)
        return pod

    def _daemon_set(self, number):
        draw = self.draw
        pod = draw.pod("", [rule for rule in ("selector", "tolerations") if draw.chance(0.4)])
        meta, main = pod["metadata"], pod["spec"]["containers"][0]
        main["resources"] = {"requests": {"cpu": draw.pick("100m", "500m"), "memory": "512Mi"}}
        if number == 0:
            main["ports"] = [{"containerPort": 80, "hostPort": 80}]
        template = {"metadata": {"labels": meta["labels"]}, "spec": pod["spec"]}
        return {
            "metadata": {"name": f"agent-{number}", "namespace": meta["namespace"]},
            "spec": {"selector": {"matchLabels": meta["labels"]}, "template": template},
        }


def _daemon(daemon_set, node):
    meta, template = daemon_set["metadata"], daemon_set["spec"]["template"]
    owner = {
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "name": meta["name"],
        "uid": "1",
        "controller": True,
    }
    meta = meta | template["metadata"] | {"name": f"{meta['name']}-{node}", "ownerReferences": [owner]}
    return {"metadata": meta, "spec": template["spec"] | {"nodeName": node}}


def _claim(name, **spec):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}} | spec
    return {"metadata": {"name": name, "namespace": STORED}, "spec": spec}


def _bound_claim(volume):
    name = volume["metadata"]["name"]
    claim = _claim(name, volumeName=name, accessModes=volume["spec"]["accessModes"])
    claim["metadata"]["annotations"] = {"pv.kubernetes.io/bind-completed": "yes"}
    return claim
