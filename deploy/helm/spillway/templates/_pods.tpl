{{- define "spillway.confined" -}}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
  readOnlyRootFilesystem: true
{{- end }}

{{/* What the spec of every pod has. */}}
{{- define "spillway.podSpec" -}}
priorityClassName: {{ .Values.priorityClassName | quote }}
enableServiceLinks: false
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
nodeSelector: {{ toJson .Values.nodeSelector }}
tolerations:
  # Only Spillway lifts this taint, so it must never keep Spillway out.
  - {key: status-taint.cluster-autoscaler.kubernetes.io/spillway-hot, operator: Exists, effect: NoSchedule}
  {{- range .Values.tolerations }}
  - {{ toJson . }}
  {{- end }}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{/* A Deployment's spec, down to the pod's containers. Takes the root, a component and more pod annotations. */}}
{{- define "spillway.deploymentSpec" -}}
{{- $root := first . -}}
{{- $selector := include "spillway.selector" (list $root (index . 1)) -}}
{{- $annotations := dict -}}
{{- with include "spillway.certificates" $root -}}
{{- $_ := set $annotations "spillway/certificates" (sha256sum .) -}}
{{- end -}}
replicas: {{ $root.Values.replicas }}
selector:
  matchLabels: {{- $selector | nindent 4 }}
# No surge: an upgrade must not wait for room, or buy a node to get it.
strategy:
  rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
template:
  metadata:
    labels: {{- merge (fromYaml $selector) $root.Values.podLabels | toYaml | nindent 6 }}
    annotations: {{- merge (deepCopy $root.Values.podAnnotations) $annotations (last .) | toYaml | nindent 6 }}
  spec:
    {{- include "spillway.podSpec" $root | nindent 4 }}
    terminationGracePeriodSeconds: 60
    {{- if $root.Values.hostNetwork }}
    hostNetwork: true
    dnsPolicy: ClusterFirstWithHostNet
    {{- end }}
    affinity:
      {{- if $root.Values.affinity }}
      {{- toYaml $root.Values.affinity | nindent 6 }}
      {{- else }}
      nodeAffinity:
        preferredDuringSchedulingIgnoredDuringExecution:
          - weight: 50
            preference:
              matchExpressions: [{key: node-role.kubernetes.io/control-plane, operator: Exists}]
      podAntiAffinity:
        preferredDuringSchedulingIgnoredDuringExecution:
          - weight: 100
            podAffinityTerm:
              topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {{- $selector | nindent 18 }}
      {{- end }}
{{- end }}

{{/* Without a budget, a pod in kube-system keeps its node. Takes the root, a component and a suffix for the name. */}}
{{- define "spillway.budget" }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "spillway.metadata" (list (first .) (last .)) | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "spillway.selector" (initial .) | nindent 6 }}
{{- end }}

{{- define "spillway.container" -}}
name: spillway
{{ include "spillway.image" . }}
args: [serve{{ if .Values.dryRun }}, --dry-run{{ end }}]
env:
  - {name: SPILLWAY_CONFIG, value: /etc/spillway/spillway.yaml}
  {{- $local := include "spillway.localHost" . }}
  # So that `spillway status` works while the file holds a bad edit.
  - {name: SPILLWAY_URL, value: "http://{{ include "spillway.address" (list $local .Values.ports.http) }}"}
  - {name: SPILLWAY_LOG_LEVEL, value: {{ .Values.logLevel }}}
  {{- if .Values.dryRun }}
  # For `spillway doctor`, which would otherwise miss the rights to write.
  - {name: SPILLWAY_DRY_RUN, value: "true"}
  {{- end }}
  {{- if .Values.credentialsSecret }}
  - {name: GOOGLE_APPLICATION_CREDENTIALS, value: /etc/spillway-credentials/credentials.json}
  {{- end }}
  {{- range .Values.extraEnv }}
  - {{ toJson . }}
  {{- end }}
ports:
  - {name: http, containerPort: {{ .Values.ports.http }}}
  {{- if .Values.split.enabled }}
  - {name: provider, containerPort: {{ .Values.ports.provider }}}
  - {name: expander, containerPort: {{ .Values.ports.expander }}}
  {{- end }}
  {{- with include "spillway.extenderPort" . }}
  - {name: extender, containerPort: {{ . }}}
  {{- end }}
startupProbe:
  httpGet: {path: /readyz, port: {{ .Values.ports.http }}}
  periodSeconds: 2
  timeoutSeconds: 2
  failureThreshold: 150
readinessProbe:
  httpGet: {path: /readyz, port: {{ .Values.ports.http }}}
  periodSeconds: 3
  timeoutSeconds: 3
livenessProbe:
  httpGet: {path: /healthz, port: {{ .Values.ports.http }}}
  periodSeconds: 10
  timeoutSeconds: 5
resources: {{- toYaml .Values.resources | nindent 2 }}
{{ include "spillway.confined" . }}
volumeMounts:
  # The whole folder: the kubelet never updates a subPath.
  - {name: config, mountPath: /etc/spillway, readOnly: true}
  {{- if .Values.split.enabled }}
  - {name: tls, mountPath: /etc/spillway-tls, readOnly: true}
  {{- else }}
  - {name: state, mountPath: /var/lib/spillway}
  {{- end }}
  {{- if .Values.credentialsSecret }}
  - {name: credentials, mountPath: /etc/spillway-credentials, readOnly: true}
  {{- end }}
  {{- range .Values.extraVolumeMounts }}
  - {{ toJson . }}
  {{- end }}
{{- end }}
