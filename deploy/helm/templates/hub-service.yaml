{{- if eq .Values.role "hub" }}
{{- $service := .Values.hub.service }}
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{- include "steadfed.labels" . | nindent 4 }}
  annotations: {{ toJson $service.annotations }}
spec:
  type: {{ $service.type }}
  selector: {{- include "steadfed.labels" . | nindent 4 }}
  ports:
    - name: grpc
      port: {{ $service.port }}
      targetPort: grpc
      {{- with $service.nodePort }}
      nodePort: {{ . }}
      {{- end }}
{{- end }}
