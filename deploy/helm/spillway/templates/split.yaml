{{- if .Values.split.enabled }}
{{- if ne (empty .Values.split.serverSecret) (empty .Values.split.clientSecret) }}
{{- fail "set both split.serverSecret and split.clientSecret, or neither" }}
{{- end -}}
# The autoscaler cannot show the expander a certificate, so the network has to keep others out.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "spillway.metadata" (list . "") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "spillway.selector" (list . "spillway") | nindent 6 }}
  ingress:
    - from:
        - podSelector:
            matchLabels: {{- include "spillway.selector" (list . "autoscaler") | nindent 14 }}
      ports: [{port: {{ .Values.ports.provider }}}, {port: {{ .Values.ports.expander }}}]
    - ports:
        - port: {{ .Values.ports.http }}
        {{- with include "spillway.extenderPort" . }}
        - port: {{ . }}
        {{- end }}
{{- range $side, $data := include "spillway.certificates" . | default "{}" | fromJson }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "spillway.metadata" (list $ (printf "-%s" $side)) | nindent 2 }}
  annotations:
    spillway/host: {{ include "spillway.host" $ | quote }}
type: kubernetes.io/tls
data: {{- toYaml $data | nindent 2 }}
{{- end }}
{{- end }}
