{{/* The user's configuration as text. A file is kept as written, so that errors give its own line numbers. */}}
{{- define "spillway.given" -}}
{{- if eq (empty .Values.config) (empty .Values.configFile) -}}
{{- fail "give Spillway's configuration once: with --set-file configFile=spillway.yaml, or under config" -}}
{{- end -}}
{{- $text := .Values.configFile | default (toYaml .Values.config) -}}
{{- $config := fromYaml $text -}}
{{- if not (and $config.project $config.pools) -}}
{{- fail (printf "the configuration needs project and pools; check it with `spillway validate`, and pass a file with --set-file, not --set. %s" ($config.Error | default "")) -}}
{{- end -}}
{{- range list "provider" "expander" "http" "kubernetes" -}}
{{- if hasKey $config . -}}
{{- fail (printf "the chart takes care of `%s`; remove it from the configuration (see the values ports and split)" .) -}}
{{- end -}}
{{- end -}}
{{- if hasKey $config "autoscaler" -}}
{{- fail "the chart takes care of `autoscaler`; remove it from the configuration (see the values autoscaler.version and autoscaler.extraFlags)" -}}
{{- end -}}
{{- $text -}}
{{- end }}

{{/* The keys that the chart adds. A dry run is told of the autoscaler that it would run beside. */}}
{{- define "spillway.added" -}}
{{- $ports := .Values.ports -}}
{{- $host := ternary .Values.listenAddress "127.0.0.1" .Values.split.enabled -}}
autoscaler:
  version: {{ include "spillway.autoscalerVersion" . | quote }}
  flags: {{- include "spillway.autoscalerArgs" . | trim | nindent 4 }}
provider:
  listen: {{ include "spillway.address" (list $host $ports.provider) | quote }}
  {{- if .Values.split.enabled }}
  tls: {cert: /etc/spillway-tls/tls.crt, key: /etc/spillway-tls/tls.key, client_ca: /etc/spillway-tls/ca.crt}
  {{- end }}
expander:
  listen: {{ include "spillway.address" (list $host $ports.expander) | quote }}
  {{- if .Values.split.enabled }}
  tls: {cert: /etc/spillway-tls/tls.crt, key: /etc/spillway-tls/tls.key}
  {{- else }}
  cert_dir: /var/lib/spillway
  {{- end }}
http:
  listen: {{ include "spillway.address" (list .Values.listenAddress $ports.http) | quote }}
{{- end }}

{{- define "spillway.config" -}}
{{- $text := printf "%s\n\n# Added by the Helm chart.\n%s\n" (include "spillway.given" .) (include "spillway.added" .) -}}
{{- if not (fromYaml $text).http -}}
{{- fail "the chart cannot add to configFile; write it as one YAML document in UTF-8, with its top-level keys unindented" -}}
{{- end -}}
{{- $text -}}
{{- end }}

{{/* Where the scheduler extender listens, or nothing if it is off. */}}
{{- define "spillway.extender" -}}
{{- $extender := ((include "spillway.given" . | fromYaml).load).extender -}}
{{- if kindIs "map" $extender -}}
{{- $extender.listen | default "127.0.0.1:8888" -}}
{{- end -}}
{{- end }}

{{/* The extender's port, if other pods and nodes are to reach it. */}}
{{- define "spillway.extenderPort" -}}
{{- $listen := include "spillway.extender" . -}}
{{- if not (regexMatch `^(127\.|localhost:|\[::1\])` $listen) -}}
{{- regexFind "[0-9]+$" $listen -}}
{{- else if not .Values.hostNetwork -}}
{{- fail "kube-scheduler cannot reach the pod's loopback; set load.extender.listen to 0.0.0.0:8888, or hostNetwork to true" -}}
{{- end -}}
{{- end }}

{{/* Changes with the settings that Spillway cannot reload, and with no others. */}}
{{- define "spillway.restartDigest" -}}
{{- $fixed := pick (include "spillway.config" . | fromYaml) "project" "gce" "provider" "expander" "http" -}}
{{- list $fixed (include "spillway.extender" .) | toJson | sha256sum -}}
{{- end }}

{{/*
The data of both TLS Secrets, or nothing if the chart makes none. They are made once in a rendering, and kept
over upgrades: the autoscaler reads certificates only at start, so new ones would part old pods from new.
*/}}
{{- define "spillway.certificates" -}}
{{- if and .Values.split.enabled (not .Values.split.serverSecret) -}}
{{- if not (hasKey .Release "certificates") -}}
{{- $name := include "spillway.name" . -}}
{{- $host := include "spillway.host" . -}}
{{- $server := lookup "v1" "Secret" .Release.Namespace (printf "%s-server" $name) -}}
{{- $client := lookup "v1" "Secret" .Release.Namespace (printf "%s-client" $name) -}}
{{- $found := dict -}}
{{- if and $server $client (eq (dig "metadata" "annotations" "spillway/host" "" $server) $host) -}}
{{- $found = dict "server" $server.data "client" $client.data -}}
{{- else -}}
{{- $root := genCA "Spillway root" 3650 -}}
{{- $ips := ternary (list $host) (list) (regexMatch "^[0-9.]+$|:" $host) -}}
{{- $made := dict "server" (genSignedCert "Spillway" $ips (ternary (list $host) (list) (empty $ips)) 3650 $root) "client" (genSignedCert "cluster-autoscaler" nil nil 3650 $root) -}}
{{- range $side, $pair := $made -}}
{{- $_ := set $found $side (dict "tls.crt" (b64enc $pair.Cert) "tls.key" (b64enc $pair.Key) "ca.crt" (b64enc $root.Cert)) -}}
{{- end -}}
{{- end -}}
{{- $_ := set .Release "certificates" $found -}}
{{- end -}}
{{- toJson .Release.certificates -}}
{{- end -}}
{{- end }}
