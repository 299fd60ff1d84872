{{- $name := include "spillway.name" . -}}
{{- $together := not (or .Values.split.enabled .Values.dryRun) -}}
{{- $annotations := dict "spillway/settings" (include "spillway.restartDigest" .) "kubectl.kubernetes.io/default-container" "spillway" "prometheus.io/scrape" "true" "prometheus.io/port" (toJson .Values.ports.http) -}}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "spillway.metadata" (list . "") | nindent 2 }}
data: {{- dict "spillway.yaml" (include "spillway.config" .) | toYaml | nindent 2 }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "spillway.metadata" (list . "") | nindent 2 }}
spec:
  {{- include "spillway.deploymentSpec" (list . "spillway" $annotations) | nindent 2 }}
      serviceAccountName: {{ $name }}
      {{- if $together }}
      # As a sidecar, Spillway has made its certificate and read the MIGs before the autoscaler starts,
      # and it stops only after the autoscaler has.
      initContainers:
        - restartPolicy: Always
          {{- include "spillway.container" . | nindent 10 }}
      containers:
        - {{- include "spillway.autoscalerContainer" . | nindent 10 }}
        - {{- include "spillway.watchdogContainer" . | nindent 10 }}
      {{- else }}
      containers:
        - {{- include "spillway.container" . | nindent 10 }}
      {{- end }}
      volumes:
        - {name: config, configMap: {name: {{ $name }}}}
        {{- if $together }}
        - {name: cloud-config, configMap: {name: {{ $name }}-autoscaler}}
        {{- end }}
        {{- if .Values.split.enabled }}
        - {name: tls, secret: {secretName: {{ .Values.split.serverSecret | default (printf "%s-server" $name) | quote }}}}
        {{- else }}
        # Outlives a restart of Spillway's container, so the autoscaler's trust in the expander does too.
        - {name: state, emptyDir: {medium: Memory, sizeLimit: 1Mi}}
        {{- end }}
        {{- with .Values.credentialsSecret }}
        - {name: credentials, secret: {secretName: {{ quote . }}}}
        {{- end }}
        {{- range .Values.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata: {{- include "spillway.metadata" (list . "") | nindent 2 }}
spec:
  selector: {{- include "spillway.selector" (list . "spillway") | nindent 4 }}
  {{- with .Values.clusterIP }}
  clusterIP: {{ quote . }}
  {{- end }}
  # Keeps a scheduler with the extender that has counted its last pods. It holds for each port apart.
  sessionAffinity: ClientIP
  ports:
    - {name: http, port: {{ .Values.ports.http }}}
    {{- if .Values.split.enabled }}
    - {name: provider, port: {{ .Values.ports.provider }}}
    - {name: expander, port: {{ .Values.ports.expander }}}
    {{- end }}
    {{- with include "spillway.extenderPort" . }}
    - {name: extender, port: {{ . }}}
    {{- end }}
{{- include "spillway.budget" (list . "spillway" "") }}
