{{- $metadata := include "spillway.metadata" (list . "") | fromYaml -}}
{{- $_ := merge $metadata.labels .Values.monitoring.labels -}}
{{- if .Values.monitoring.operator }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{- toYaml $metadata | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "spillway.selector" (list . "spillway") | nindent 6 }}
  podMetricsEndpoints:
    - port: http
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- toYaml $metadata | nindent 2 }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- merge (dict "name" (printf "%s-dashboard" $metadata.name) "labels" (dict "grafana_dashboard" "1")) $metadata | toYaml | nindent 2 }}
data:
  spillway.json: | {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
