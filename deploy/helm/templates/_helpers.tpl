{{- define "steadfed.labels" -}}
app.kubernetes.io/name: steadfed
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/component: {{ .Values.role }}
{{- end }}

{{/* What both containers of a pod have. */}}
{{- define "steadfed.container" -}}
image: {{ .Values.image | quote }}
imagePullPolicy: {{ .Values.imagePullPolicy }}
workingDir: /srv
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
env: {{ toJson .Values.env }}
volumeMounts:
  - {name: srv, mountPath: /srv}
  - {name: tmp, mountPath: /tmp}
  {{- if eq .Values.role "site" }}
  - {name: settings, mountPath: /settings, readOnly: true}
  {{- if .Values.site.dataClaim }}
  - {name: data, mountPath: /data, readOnly: true}
  {{- end }}
  {{- end }}
{{- end }}

{{/* The address in tokens. */}}
{{- define "steadfed.address" -}}
{{- $service := .Values.hub.service }}
{{- if not .Values.hub.host }}
  {{- if ne $service.type "ClusterIP" }}{{ fail "Set hub.host to the name or IP address by which the sites reach the hub." }}{{ end }}
  {{- printf "%s.%s.svc:%d" .Release.Name .Release.Namespace (int $service.port) }}
{{- else if regexMatch "^([^:]+|\\[.+\\]):[0-9]+$" .Values.hub.host }}
  {{- .Values.hub.host }}
{{- else }}
  {{- $port := ternary $service.nodePort $service.port (eq $service.type "NodePort") }}
  {{- $host := trimAll "[]" .Values.hub.host }}
  {{- printf (ternary "[%s]:%d" "%s:%d" (contains ":" $host)) $host (int (required "Set hub.service.nodePort, since tokens carry the port." $port)) }}
{{- end }}
{{- end }}

{{- define "steadfed.hub" -}}
- steadfed
- hub
- serve
- hub
- {{ printf "--host=%s" (include "steadfed.address" .) | quote }}
- --host={{ .Release.Name }}.{{ .Release.Namespace }}.svc
{{- end }}

{{/* A site that waits for its data counts as healthy, so that `helm install --wait` returns when it can be copied in. */}}
{{- define "steadfed.health" -}}
{{- if and (eq .Values.role "site") (not .Values.site.dataClaim) }}
{{- list "sh" "-c" "[ ! -e \"$0\" ] || exec steadfed-health" .Values.site.data | toJson }}
{{- else }}[steadfed-health]{{ end }}
{{- end }}

{{- define "steadfed.site" }}
{{- if not .Values.site.dataClaim }}
- sh
- -c
- '[ -e "$0" ] || echo "Waiting for $0 to be copied in."; until [ -e "$0" ]; do sleep 1; done; exec "$@"'
- {{ .Values.site.data | quote }}
{{- end }}
- steadfed
- join
- {{ printf "--data=%s" .Values.site.data | quote }}
- --state=state
- --token-file=/settings/token
{{- if .Values.site.policy }}
- --policy=/settings/policy.yaml
{{- end }}
{{- end }}
