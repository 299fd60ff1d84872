{{/* Short enough to leave room for the suffixes. */}}
{{- define "spillway.name" -}}
{{- ternary .Release.Name (printf "%s-spillway" .Release.Name) (contains "spillway" .Release.Name) | trunc 40 | trimSuffix "-" | replace "." "-" -}}
{{- end }}

{{/* Takes the root and a component. */}}
{{- define "spillway.selector" -}}
app.kubernetes.io/name: spillway
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "spillway.labels" -}}
app.kubernetes.io/name: spillway
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Takes the root and a suffix for the name. */}}
{{- define "spillway.metadata" -}}
namespace: {{ (first .).Release.Namespace | quote }}
{{ include "spillway.clusterMetadata" . }}
{{- end }}

{{- define "spillway.clusterMetadata" -}}
name: {{ include "spillway.name" (first .) }}{{ last . }}
labels: {{- include "spillway.labels" (first .) | nindent 2 }}
{{- end }}

{{- define "spillway.image" -}}
{{- $repository := required "no image is published: build the Dockerfile, push it, and set image.repository" .Values.image.repository -}}
image: {{ printf "%s:%s" $repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/* Takes a host and a port. */}}
{{- define "spillway.address" -}}
{{- printf (ternary "[%s]:%d" "%s:%d" (contains ":" (first .))) (first .) (int (last .)) -}}
{{- end }}

{{/* The host at which a pod reaches its own listeners. */}}
{{- define "spillway.localHost" -}}
{{- get (dict "0.0.0.0" "127.0.0.1" "::" "::1") .Values.listenAddress | default .Values.listenAddress -}}
{{- end }}

{{/* The host that the autoscaler dials. */}}
{{- define "spillway.host" -}}
{{- if .Values.split.enabled -}}
{{- .Values.split.host | default (printf "%s.%s.svc" (include "spillway.name" .) .Release.Namespace) -}}
{{- else -}}
127.0.0.1
{{- end -}}
{{- end }}
