{{- if not .Values.dryRun }}
{{- $name := include "spillway.name" . -}}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "spillway.metadata" (list . "-autoscaler") | nindent 2 }}
data:
  cloud.yaml: | {{- include "spillway.cloudConfig" . | nindent 4 }}
{{- if .Values.split.enabled }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "spillway.metadata" (list . "-autoscaler") | nindent 2 }}
spec:
  {{- $annotations := dict "spillway/settings" (include "spillway.cloudConfig" . | sha256sum) }}
  {{- include "spillway.deploymentSpec" (list . "autoscaler" $annotations) | nindent 2 }}
      serviceAccountName: {{ $name }}-autoscaler
      containers:
        - {{- include "spillway.autoscalerContainer" . | nindent 10 }}
        - {{- include "spillway.watchdogContainer" . | nindent 10 }}
      volumes:
        - {name: cloud-config, configMap: {name: {{ $name }}-autoscaler}}
        - {name: tls, secret: {secretName: {{ .Values.split.clientSecret | default (printf "%s-client" $name) | quote }}}}
{{- include "spillway.budget" (list . "autoscaler" "-autoscaler") }}
{{- end }}
{{- end }}
