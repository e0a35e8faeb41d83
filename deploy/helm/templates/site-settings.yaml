{{- if eq .Values.role "site" }}
{{- if and .Values.site.token .Values.site.tokenSecret }}{{ fail "Set site.token or site.tokenSecret, not both." }}{{ end }}
{{- if and .Values.site.dataClaim (not (hasPrefix "/data" .Values.site.data)) }}
  {{- fail "With site.dataClaim, set site.data to a path under /data, where the claim is mounted." }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{- include "steadfed.labels" . | nindent 4 }}
binaryData:  # byte for byte, so that only steadfed reads it as YAML
  policy.yaml: {{ .Values.site.policy | b64enc | quote }}
{{- if not .Values.site.tokenSecret }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{- include "steadfed.labels" . | nindent 4 }}
data:
  token: {{ .Values.site.token | b64enc | quote }}
{{- end }}
{{- end }}
