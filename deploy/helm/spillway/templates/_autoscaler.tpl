{{- define "spillway.autoscalerVersion" -}}
{{- $newest := dict "1.30" "1.30.7" "1.31" "1.31.5" "1.32" "1.32.7" "1.33" "1.33.6" "1.34" "1.34.5" "1.35" "1.35.2" "1.36" "1.36.1" -}}
{{- $given := trimPrefix "v" .Values.autoscaler.version -}}
{{- $release := regexFind `[0-9]+\.[0-9]+` ($given | default .Capabilities.KubeVersion.Version) -}}
{{- if hasKey $newest $release -}}
{{- ternary (get $newest $release) $given (has $given (list "" $release)) -}}
{{- else if not .Values.dryRun -}}
{{- fail (printf "Spillway does not know cluster-autoscaler %s; set autoscaler.version to a release of %s" $release (keys $newest | sortAlpha | join ", ")) -}}
{{- end -}}
{{- end }}

{{/* What `spillway flags` prints. A test holds the two equal. */}}
{{- define "spillway.flags" -}}
{{- $config := include "spillway.given" . | fromYaml -}}
cloud-provider: externalgrpc
cloud-config: /etc/autoscaler/cloud.yaml
expander: grpc,least-waste
grpc-expander-url: {{ include "spillway.address" (list (include "spillway.host" .) .Values.ports.expander) | quote }}
grpc-expander-cert: {{ ternary "/etc/spillway-tls/ca.crt" "/var/lib/spillway/expander.crt" .Values.split.enabled }}
enforce-node-group-min-size: "true"
scan-interval: 2s
{{- /* Every spelling that Spillway reads as false. These timers are safe only while it holds nodes. */}}
{{- if not (has (($config.features).hold_and_release | toString | lower) (list "false" "f" "no" "n" "off" "0")) }}
scale-down-utilization-threshold: "1.01"
scale-down-gpu-utilization-threshold: "1.01"
scale-down-unneeded-time: 1s
scale-down-delay-after-add: 0s
scale-down-delay-after-delete: 0s
scale-down-delay-type-local: "true"
unremovable-node-recheck-timeout: 10s
max-drain-parallelism: "10"
{{- end }}
{{- end }}

{{- define "spillway.placeFlags" -}}
address: {{ include "spillway.address" (list .Values.listenAddress .Values.ports.autoscaler) | quote }}
namespace: {{ .Release.Namespace | quote }}
leader-elect-resource-name: {{ .Values.autoscaler.lease | quote }}
status-config-map-name: {{ .Values.autoscaler.lease }}-status
{{- end }}

{{- define "spillway.cloudConfig" -}}
address: {{ include "spillway.address" (list (include "spillway.host" .) .Values.ports.provider) | quote }}
{{- if .Values.split.enabled }}
cert: /etc/spillway-tls/tls.crt
key: /etc/spillway-tls/tls.key
cacert: /etc/spillway-tls/ca.crt
{{- end }}
{{- end }}

{{/* The autoscaler's arguments, as a YAML list. */}}
{{- define "spillway.autoscalerArgs" -}}
{{- $flags := merge (include "spillway.flags" . | fromYaml) (include "spillway.placeFlags" . | fromYaml) -}}
{{- range $flag, $value := .Values.autoscaler.extraFlags -}}
{{- $_ := set $flags $flag $value -}}
{{- end -}}
{{- range $flag, $values := $flags }}
{{- range $value := ternary $values (list $values) (kindIs "slice" $values) }}
{{- /* As JSON, or a large number would come out like 6.4e+06. */}}
- {{ printf "--%s=%s" $flag (ternary $value (toJson $value) (kindIs "string" $value)) | quote }}
{{- end }}
{{- end }}
{{- end }}

{{- define "spillway.autoscalerContainer" -}}
name: cluster-autoscaler
image: {{ printf "%s:v%s" .Values.autoscaler.repository (include "spillway.autoscalerVersion" .) | quote }}
command: [/cluster-autoscaler]
args: {{- include "spillway.autoscalerArgs" . | trim | nindent 2 }}
ports:
  - {name: autoscaler, containerPort: {{ .Values.ports.autoscaler }}}
readinessProbe:
  httpGet: {path: /health-check, port: {{ .Values.ports.autoscaler }}}
  periodSeconds: 5
  timeoutSeconds: 3
livenessProbe:
  httpGet: {path: /health-check, port: {{ .Values.ports.autoscaler }}}
  periodSeconds: 10
  timeoutSeconds: 5
  failureThreshold: 3
  # A frozen process does not act on SIGTERM.
  terminationGracePeriodSeconds: 10
resources: {{- toYaml .Values.autoscaler.resources | nindent 2 }}
{{ include "spillway.confined" . }}
volumeMounts:
  - {name: cloud-config, mountPath: /etc/autoscaler, readOnly: true}
  {{- if .Values.split.enabled }}
  - {name: tls, mountPath: /etc/spillway-tls, readOnly: true}
  {{- else }}
  - {name: state, mountPath: /var/lib/spillway, readOnly: true}
  {{- end }}
{{- end }}

{{/* Takes the lease from an autoscaler whose loop is stuck or cannot reach Spillway. */}}
{{- define "spillway.watchdogContainer" -}}
{{- $flags := merge (deepCopy .Values.autoscaler.extraFlags) (include "spillway.placeFlags" . | fromYaml) -}}
name: watchdog
{{ include "spillway.image" . }}
command: [python, -m, spillway.watchdog]
args:
  - "--address={{ include "spillway.address" (list (include "spillway.localHost" .) .Values.ports.autoscaler) }}"
  - "--lease={{ $flags.namespace }}/{{ get $flags "leader-elect-resource-name" }}"
resources:
  requests: {cpu: 10m, memory: 96Mi}
  {{- /* A namespace's quota may demand a CPU limit of every container. */}}
  limits: {{ merge (dict "memory" "256Mi") (pick ((.Values.resources).limits | default dict) "cpu") | toJson }}
{{ include "spillway.confined" . }}
{{- end }}
