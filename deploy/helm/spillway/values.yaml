# Spillway's configuration. Give one of the two; the chart adds `autoscaler`, `provider`, `expander` and `http`.
# A file, kept as written: --set-file configFile=spillway.yaml
configFile: ""
# Or the same keys, inline.
config: {}

# No image is published. Build the Dockerfile, push it, and name it here.
image:
  repository: ""
  # By default, the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Watch and explain only: no autoscaler runs, and Spillway gets no right to write to the cluster.
dryRun: false
# One acts and the others stand by.
replicas: 2
logLevel: info
resources:
  requests: {cpu: 100m, memory: 384Mi}
  limits: {memory: 2Gi}

# A Secret whose `credentials.json` is a service account key or a workload identity federation file.
# Without one, Spillway uses the node's or the workload's own identity.
credentialsSecret: ""
serviceAccountAnnotations: {}
# For Spillway's container: a token for Prometheus, say.
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

autoscaler:
  # Such as 1.34.5. By default, the newest that the chart knows for the cluster's minor release.
  version: ""
  repository: registry.k8s.io/autoscaling/cluster-autoscaler
  # Autoscalers that share a lease in one namespace never act at once. The status ConfigMap is LEASE-status.
  lease: cluster-autoscaler
  # Flags without their dashes. They override the chart's. A list repeats its flag.
  extraFlags: {}
  # ClusterRole rules that such flags need.
  extraRules: []
  resources:
    requests: {cpu: 100m, memory: 300Mi}

# The autoscaler and Spillway in separate pods, with separate service accounts and mutual TLS.
split:
  enabled: false
  # Secrets with tls.crt, tls.key and ca.crt. Left empty, the chart makes them once, valid for ten years.
  # Name your own if the chart is rendered without a cluster (Argo CD, `helm template`).
  serverSecret: ""
  clientSecret: ""
  # The name that the autoscaler dials and the server's certificate bears. By default, the Service's.
  host: ""

# Best on a fixed pool. On an elastic node, a pod is moved like any other when its node is handed back.
nodeSelector: {}
tolerations:
  - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
# By default, replicas prefer separate nodes, and control-plane ones.
affinity: {}
# Outside kube-system, GKE admits this class only with a ResourceQuota for it.
priorityClassName: system-cluster-critical
podAnnotations: {}
podLabels: {}
# Without split, this opens the provider to every host-network process on the node.
hostNetwork: false

# Where the listeners that serve other pods bind. "::" in an IPv6 cluster.
listenAddress: 0.0.0.0
ports:
  provider: 8086
  expander: 7000
  http: 9090
  autoscaler: 8085
# A fixed address for the Service. kube-scheduler needs one to reach the extender, as it has no cluster DNS.
clusterIP: ""

monitoring:
  # A PodMonitor and a PrometheusRule, for the Prometheus operator.
  operator: false
  # A ConfigMap that Grafana's dashboard sidecar picks up.
  dashboard: false
  labels: {}
