{{/*
A role and its binding to a service account. Takes a dict: root, suffix (of both names), account (the suffix of
its name), rules, and optionally namespace (without one, it is a ClusterRole) and annotations.
*/}}
{{- define "spillway.grant" -}}
{{- $kind := ternary "ClusterRole" "Role" (empty .namespace) -}}
{{- $metadata := include "spillway.clusterMetadata" (list .root .suffix) | fromYaml | merge (pick . "namespace" "annotations") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- toYaml $metadata | nindent 2 }}
rules: {{- .rules | trim | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $metadata.name }}}
subjects:
  - kind: ServiceAccount
    name: {{ include "spillway.name" .root }}{{ .account }}
    namespace: {{ .root.Release.Namespace | quote }}
{{- end }}

{{- define "spillway.rules" }}
- {apiGroups: [""], resources: [nodes, pods, namespaces, limitranges, services], verbs: [list, watch]}
- {apiGroups: [""], resources: [persistentvolumeclaims, persistentvolumes], verbs: [list, watch]}
- {apiGroups: [storage.k8s.io], resources: [storageclasses, csinodes], verbs: [list, watch]}
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
- {apiGroups: [apps], resources: [daemonsets, deployments], verbs: [list, watch]}
{{- include "spillway.foundationRules" . }}
{{- if not .Values.dryRun }}
- {apiGroups: [""], resources: [nodes, pods], verbs: [patch]}
- {apiGroups: [""], resources: [events], verbs: [create]}
{{- include "spillway.pauseRules" . }}
{{- end }}
{{- $source := ((include "spillway.given" . | fromYaml).load).source | toString }}
{{- if eq $source "metrics-server" }}
- {apiGroups: [metrics.k8s.io], resources: [nodes], verbs: [list]}
{{- else if eq $source "custom-metrics" }}
- apiGroups: [custom.metrics.k8s.io]
  resources: [nodes/node_cpu_usage_avg, nodes/node_memory_usage_avg]
  verbs: [get]
{{- end }}
{{- end }}

{{- define "spillway.foundationRules" }}
- {apiGroups: [""], resources: [namespaces], resourceNames: [spillway-headroom], verbs: [get]}
- {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], resourceNames: [spillway-headroom], verbs: [get]}
{{- end }}

{{- define "spillway.pauseRules" }}
- {apiGroups: [""], resources: [namespaces], resourceNames: [kube-system], verbs: [patch]}
{{- end }}

{{- define "spillway.headroomRules" }}
- {apiGroups: [apps], resources: [deployments], verbs: [create, patch, delete]}
{{- end }}

{{- define "spillway.autoscalerRules" }}
- {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, update]}
- {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
- {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
- {apiGroups: [""], resources: [events], verbs: [create, patch]}
- apiGroups: [""]
  resources: [namespaces, services, replicationcontrollers, persistentvolumes, persistentvolumeclaims]
  verbs: [list, watch]
- {apiGroups: [apps], resources: [daemonsets, replicasets, statefulsets], verbs: [list, watch]}
- {apiGroups: [batch], resources: [jobs], verbs: [list, watch]}
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
- apiGroups: [storage.k8s.io]
  resources: [storageclasses, csinodes, csidrivers, csistoragecapacities, volumeattachments]
  verbs: [list, watch]
- {apiGroups: [resource.k8s.io], resources: [resourceslices, resourceclaims, deviceclasses], verbs: [list, watch]}
{{- range .Values.autoscaler.extraRules }}
- {{ toJson . }}
{{- end }}
{{- end }}

{{- define "spillway.autoscalerOwnRules" }}
{{- $lease := .Values.autoscaler.lease }}
- {apiGroups: [""], resources: [configmaps], verbs: [create]}
- {apiGroups: [""], resources: [configmaps], resourceNames: [{{ $lease }}-status], verbs: [get, update, delete]}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [{{ quote $lease }}], verbs: [get, update, patch]}
{{- end }}

{{- define "spillway.cleanupRules" }}
- {apiGroups: [""], resources: [nodes, pods], verbs: [list, patch]}
- {apiGroups: [""], resources: [namespaces], verbs: [list]}
{{- include "spillway.pauseRules" . }}
{{- include "spillway.foundationRules" . }}
{{- end }}

{{- define "spillway.cleanupHeadroomRules" }}
- {apiGroups: [apps], resources: [deployments], verbs: [list, delete]}
{{- end }}

{{- define "spillway.stopRules" }}
{{- $name := include "spillway.name" . }}
- {apiGroups: [apps], resources: [deployments/scale], resourceNames: [{{ $name }}, {{ $name }}-autoscaler], verbs: [patch]}
{{- end }}
