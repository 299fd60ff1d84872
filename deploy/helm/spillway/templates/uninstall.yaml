{{- /* Before Helm deletes anything, so that the pods still have their rights while they stop. */ -}}
{{- $name := include "spillway.name" . -}}
{{- $hook := dict "helm.sh/hook" "pre-delete" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" -}}
{{- $grant := dict "root" . "suffix" "-cleanup" "account" "-cleanup" "annotations" $hook -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "spillway.metadata" (list . "-cleanup") | nindent 2 }}
  annotations: {{ toJson $hook }}
{{- include "spillway.grant" (merge (dict "rules" (include "spillway.cleanupRules" .)) $grant) }}
{{- include "spillway.grant" (merge (dict "namespace" "spillway-headroom" "rules" (include "spillway.cleanupHeadroomRules" .)) $grant) }}
{{- include "spillway.grant" (merge (dict "suffix" "-stop" "namespace" .Release.Namespace "rules" (include "spillway.stopRules" .)) $grant) }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "spillway.metadata" (list . "-cleanup") | nindent 2 }}
  annotations: {{ merge (dict "helm.sh/hook-weight" "1") $hook | toJson }}
spec:
  backoffLimit: 2
  activeDeadlineSeconds: 900
  template:
    metadata:
      labels: {{- include "spillway.selector" (list . "cleanup") | nindent 8 }}
    spec:
      {{- include "spillway.podSpec" . | nindent 6 }}
      serviceAccountName: {{ $name }}-cleanup
      restartPolicy: Never
      initContainers:
        - name: stop
          {{- include "spillway.image" . | nindent 10 }}
          command: {{- list "python" "-c" (.Files.Get "files/stop.py") | toYaml | nindent 12 }}
          args:
            - --selector=app.kubernetes.io/name=spillway,app.kubernetes.io/instance={{ .Release.Name }},app.kubernetes.io/component!=cleanup
            - {{ $name }}-autoscaler
            - {{ $name }}
          resources: {{- toYaml .Values.resources | nindent 12 }}
          {{- include "spillway.confined" . | nindent 10 }}
      containers:
        - name: cleanup
          {{- include "spillway.image" . | nindent 10 }}
          args: [cleanup, --wait=1m]
          resources: {{- toYaml .Values.resources | nindent 12 }}
          {{- include "spillway.confined" . | nindent 10 }}
