"""The series of kube-state-metrics for an invented cluster."""

INTERVAL = 30


class Metrics:
    """Times count from `start`. `relabel(name, labels)` is how a scrape changes a series, or drops it."""

    def __init__(self, samples, start, length, relabel):
        self.samples, self.start, self.length, self.relabel = samples, start, length, relabel

    def add(self, name, value, since, until, **labels):
        labels = self.relabel(name, labels)
        for at in range(0, self.length + 1, INTERVAL) if labels else ():
            if since <= at <= (until or self.length):
                self.samples.add(name, self.start + at, value, **labels)

    def node(self, name, since, until=None, labels=None):
        life = since, until
        self.add("kube_node_info", 1, *life, node=name, provider_id=f"gce://p/us-central1-a/{name}")
        self.add("kube_node_created", self.start + since, *life, node=name)
        for resource, room, size in (
            ("cpu", 3.9, 4),
            ("memory", 13 * 2**30, 15.7 * 2**30),
            ("pods", 110, 110),
        ):
            self.add("kube_node_status_allocatable", room, *life, node=name, resource=resource)
            self.add("kube_node_status_capacity", size, *life, node=name, resource=resource)
        if labels:
            self.add("kube_node_labels", 1, *life, node=name, **labels)

    def pod(self, name, node, since, until=None, cpus=(1,), kind="ReplicaSet", owner="web-5d4f8b7c9"):
        """Returns the labels that name it."""
        life, own = (since, until), {"namespace": "shop", "pod": name, "uid": f"uid-{name}"}
        self.add("kube_pod_info", 1, *life, **own, node=node, created_by_kind=kind, created_by_name=owner)
        self.add("kube_pod_created", self.start + since, *life, **own)
        for number, cpu in enumerate(cpus):
            labels = own | {"container": f"c{number}", "resource": "cpu"}
            self.add("kube_pod_container_resource_requests", cpu, *life, **labels)
        return own
