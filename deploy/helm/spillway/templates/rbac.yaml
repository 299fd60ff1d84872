apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "spillway.metadata" (list . "") | nindent 2 }}
  annotations: {{ toJson .Values.serviceAccountAnnotations }}
{{- include "spillway.grant" (dict "root" . "suffix" "" "account" "" "rules" (include "spillway.rules" .)) }}
{{- if not .Values.dryRun }}
{{- include "spillway.grant" (dict "root" . "suffix" "" "account" "" "namespace" "spillway-headroom" "rules" (include "spillway.headroomRules" .)) }}
{{- /* A pod has one account, so in a shared pod both sets of roles go to Spillway's. */}}
{{- $grant := dict "root" . "suffix" "-autoscaler" "account" (ternary "-autoscaler" "" .Values.split.enabled) }}
{{- include "spillway.grant" (merge (dict "rules" (include "spillway.autoscalerRules" .)) $grant) }}
{{- include "spillway.grant" (merge (dict "namespace" .Release.Namespace "rules" (include "spillway.autoscalerOwnRules" .)) $grant) }}
{{- if .Values.split.enabled }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "spillway.metadata" (list . "-autoscaler") | nindent 2 }}
{{- end }}
{{- end }}
