# Always made, so that headroom can be added by a reload. Their fixed names also make Helm refuse a second
# release in the cluster, whose cleanup would take this one's holds away.
apiVersion: v1
kind: Namespace
metadata:
  name: spillway-headroom
  labels:
    {{- include "spillway.labels" . | nindent 4 }}
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: spillway-headroom
  labels: {{- include "spillway.labels" . | nindent 4 }}
value: -10
preemptionPolicy: Never
description: Spillway's placeholder pods, which give way to real ones.
