"""Random pods. They draw on few labels, ports and sizes, so that their rules often bite."""

ZONE, HOST = "topology.kubernetes.io/zone", "kubernetes.io/hostname"
ZONES, APPS = ("z1", "z2", "z3"), ("web", "db", "cache")
NAMESPACES = {"shop": {"team": "red"}, "blog": {"team": "red", "paid": "yes"}, "lab": {"team": "blue"}}
STORED = "shop"
"""The namespace that has the claims."""
NODE_LABELS = {ZONE: ZONES, "disk": ("ssd", "hdd"), "rack": ("1", "2", "10", "top")}
TAINTS = [
    {"key": "dedicated", "value": "batch", "effect": "NoSchedule"},
    {"key": "dedicated", "value": "web", "effect": "NoExecute"},
    {"key": "spot", "effect": "NoSchedule"},
    {"key": "spot", "effect": "PreferNoSchedule"},
]
GPU, DONGLE = "nvidia.com/gpu", "example.com/dongle"
RUNTIME = "sandboxed"
"""A RuntimeClass with an overhead."""
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_CORDON = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}


class Pods:
    """Each of `RULES` is a method that adds one kind of rule to a pod."""

    RULES = (
        *("requests", "extended", "selector", "node_affinity", "tolerations", "ports"),
        *("affinity", "anti_affinity", "spread", "volumes"),
    )

    def __init__(self, random, nodes, claims):
        self.random, self.nodes, self.claims = random, nodes, claims

    def pod(self, name, rules):
        labels = {"app": self.pick(*APPS)} | ({"rev": self.pick("1", "2")} if self.chance(0.7) else {})
        namespace = STORED if "volumes" in rules else self.pick(STORED, STORED, *NAMESPACES)
        pod = {
            "metadata": {"name": name, "namespace": namespace, "labels": labels},
            "spec": {"containers": [_container("main", {})]},
        }
        for rule in self.RULES:
            if rule in rules:
                getattr(self, rule)(pod["spec"], labels)
        return pod

    def chance(self, odds):
        return self.random.random() < odds

    def pick(self, *options):
        return self.random.choice(options)

    def some(self, options, most=2):
        return self.random.sample(list(options), self.random.randint(1, min(most, len(options))))

    def requests(self, spec, labels):
        spec["containers"] = [_container(f"c{n}", self._size()) for n in range(self.pick(1, 1, 2))]
        spec["initContainers"] = [
            _container(f"i{n}", self._size()) | self.pick({}, {"restartPolicy": "Always"})
            for n in range(self.pick(0, 0, 1, 2, 3))
        ]
        if self.chance(0.2):
            spec["runtimeClassName"] = RUNTIME
        if self.chance(0.1):
            spec["containers"] = [_container("main", {"requests": {"cpu": "250m"}})]
            spec["initContainers"] = []
            spec["resources"] = {self.pick("requests", "limits"): {"cpu": self.pick("1", "2", "3")}}

    def extended(self, spec, labels):
        limits = {name: self.pick("0", "1", "1", "2") for name in self.some((GPU, DONGLE))}
        where = self.pick("containers", "containers", "initContainers")
        spec.setdefault(where, []).append(_container("device", {"limits": limits}))

    def selector(self, spec, labels):
        spec["nodeSelector"] = {key: self.pick(*NODE_LABELS[key]) for key in self.some(NODE_LABELS)}

    def node_affinity(self, spec, labels):
        terms = [self._node_term() for _ in range(self.pick(1, 1, 2))]
        spec.setdefault("affinity", {})["nodeAffinity"] = {REQUIRED: {"nodeSelectorTerms": terms}}

    def tolerations(self, spec, labels):
        spec["tolerations"] = [self._toleration(taint) for taint in self.some([*TAINTS, _CORDON], 3)]

    def ports(self, spec, labels):
        number = self.pick(80, 80, 443)
        port = {"containerPort": number, "protocol": self.pick("TCP", "TCP", "TCP", "UDP")}
        if self.chance(0.15):
            spec["hostNetwork"] = True
        elif self.chance(0.9):
            port |= {"hostPort": number, "hostIP": self.pick("", "", "0.0.0.0", "10.0.0.1", "10.0.0.2")}
        holder = _container("listener", {}) | {"ports": [port]}
        if self.chance(0.7):
            spec["containers"].append(holder)
        else:
            spec.setdefault("initContainers", []).append(holder | self.pick({}, {"restartPolicy": "Always"}))

    def affinity(self, spec, labels):
        terms = [self._pod_term(labels) for _ in range(self.pick(1, 1, 2))]
        if self.chance(0.25):
            labels["app"] = "first"
            terms[0]["labelSelector"] = {"matchLabels": {"app": "first"}}
        spec.setdefault("affinity", {})["podAffinity"] = {REQUIRED: terms}

    def anti_affinity(self, spec, labels):
        terms = [self._pod_term(labels) for _ in range(self.pick(1, 1, 2))]
        spec.setdefault("affinity", {})["podAntiAffinity"] = {REQUIRED: terms}

    def spread(self, spec, labels):
        spec["topologySpreadConstraints"] = [
            self._constraint(key, labels) for key in self.some((ZONE, HOST, "disk"), self.pick(1, 2))
        ]

    def volumes(self, spec, labels):
        claims = self.some(self.claims, self.pick(1, 2, 3))
        spec["volumes"] = [
            {"name": f"v{n}", "persistentVolumeClaim": {"claimName": claim}} for n, claim in enumerate(claims)
        ]

    def _size(self):
        sizes = {
            "cpu": self.pick("0", "250m", "500m", "1", "1500m", "2"),
            "memory": self.pick("0", "512Mi", "1Gi", "2G", "3Gi"),
            "ephemeral-storage": self.pick("1Gi", "6Gi"),
        }
        return {self.pick("requests", "requests", "limits"): {k: sizes[k] for k in self.some(sizes, 3)}}

    def _node_term(self):
        term = {}
        if self.chance(0.25):
            name = {"key": "metadata.name", "operator": self.pick("In", "NotIn")}
            term["matchFields"] = [name | {"values": [self.pick(*self.nodes)]}]
        if self.chance(0.5 if term else 0.95):
            term["matchExpressions"] = [self._expression(NODE_LABELS) for _ in range(self.pick(1, 2))]
            if self.chance(0.3):
                bound = {"operator": self.pick("Gt", "Lt"), "values": [self.pick("1", "2", "9")]}
                term["matchExpressions"][0] = {"key": "rack"} | bound
        return term

    def _expression(self, known):
        key, operator = self.pick(*known), self.pick("In", "In", "NotIn", "Exists", "DoesNotExist")
        values = self.some(known[key]) if operator.endswith("In") else []
        return {"key": key, "operator": operator, "values": values}

    def _toleration(self, taint):
        effect = self.pick("", taint["effect"], "NoSchedule")
        if self.chance(0.1):
            return {"operator": "Exists", "effect": effect}
        how = self.pick({"operator": "Exists"}, {"value": taint.get("value", "")})
        return {"key": taint["key"], "effect": effect} | how

    def _pod_selector(self, labels):
        if self.chance(0.1):
            return self.pick({}, {"labelSelector": {}})
        chosen = {"matchLabels": {"app": self.pick(labels["app"], labels["app"], *APPS)}}
        if self.chance(0.35):
            chosen = {"matchExpressions": [self._expression({"app": APPS})]}
        return {"labelSelector": chosen} | ({"matchLabelKeys": ["rev"]} if self.chance(0.25) else {})

    def _pod_term(self, labels):
        term = {"topologyKey": self.pick(ZONE, ZONE, HOST, HOST, "disk")} | self._pod_selector(labels)
        if "matchLabelKeys" in term and self.chance(0.3):
            term["mismatchLabelKeys"] = term.pop("matchLabelKeys")
        if self.chance(0.25):
            term["namespaces"] = self.some(NAMESPACES)
        if self.chance(0.3):
            # A regression in kube-scheduler 1.34 lets a selector of only negative operators select every
            # namespace. The model does not copy it, so each selector also asks for a label that all have.
            wanted = self._expression({"team": ("red", "blue"), "paid": ("yes",)})
            chosen = {"matchExpressions": [wanted, {"key": "team", "operator": "Exists"}]}
            term["namespaceSelector"] = self.pick({}, chosen, chosen)
        return term

    def _constraint(self, key, labels):
        rule = {"topologyKey": key, "maxSkew": self.pick(1, 1, 1, 2)} | self._pod_selector(labels)
        rule["whenUnsatisfiable"] = "DoNotSchedule" if self.chance(0.9) else "ScheduleAnyway"
        if rule["whenUnsatisfiable"] == "DoNotSchedule" and self.chance(0.35):
            rule["minDomains"] = self.pick(2, 3, 4, 5)
        for policy in ("nodeAffinityPolicy", "nodeTaintsPolicy"):
            if self.chance(0.6):
                rule[policy] = self.pick("Honor", "Ignore")
        return rule


def _container(name, resources):
    return {"name": name, "image": "none", "resources": resources}
