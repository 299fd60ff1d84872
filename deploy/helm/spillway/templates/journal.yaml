{{- if not .Values.dryRun }}
# Spillway keeps the nodes that went and the pods that moved here, for `spillway explain`. An upgrade leaves
# the data alone, since the chart states none.
apiVersion: v1
kind: ConfigMap
metadata:
  namespace: {{ .Release.Namespace | quote }}
  name: spillway-journal
  labels: {{- include "spillway.labels" . | nindent 4 }}
{{- $rules := `- {apiGroups: [""], resources: [configmaps], resourceNames: [spillway-journal], verbs: [get, patch]}` }}
{{- include "spillway.grant" (dict "root" . "suffix" "-journal" "account" "" "namespace" .Release.Namespace "rules" $rules) }}
{{- end }}
