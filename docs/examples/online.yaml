# A service behind a HorizontalPodAutoscaler (online-workload.yaml), whose replicas must not wait for a VM.
#
# The HPA decides how many replicas run. Spillway keeps room for its next step, first on the fixed
# nodes, where room is free.
project: acme-prod
pools:
  - name: base
    kind: fixed
    migs: [us-central1-a/base]
  - name: burst
    kind: elastic
    class: online
    max: 30
    migs: [us-central1-a/burst-a, us-central1-b/burst-b]
headroom:
  - name: web
    deployment: default/web     # its requests, selectors and tolerations, as they change
    pods: 20%                   # of its replicas
    min: 2
    max: 20
