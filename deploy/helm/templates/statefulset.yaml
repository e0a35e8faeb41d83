apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{- include "steadfed.labels" . | nindent 4 }}
spec:
  replicas: 1  # a folder has one process, and a site one vote
  serviceName: {{ .Release.Name | quote }}
  podManagementPolicy: Parallel  # so that an upgrade also replaces a pod that is not ready
  selector:
    matchLabels: {{- include "steadfed.labels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "steadfed.labels" . | nindent 8 }}
      annotations:
        kubectl.kubernetes.io/default-container: shell
        checksum/settings: {{ list .Values.site.token .Values.site.policy | toJson | sha256sum | quote }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      shareProcessNamespace: true  # a container's first process would otherwise ignore SIGTERM until it has a handler
      securityContext:
        {{- /* Without OnRootMismatch, each start would open the private keys to the group. */}}
        {{- $fixed := dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault") "fsGroupChangePolicy" "OnRootMismatch" }}
        {{- merge (deepCopy (.Values.podSecurityContext | default dict)) $fixed | toYaml | nindent 8 }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      containers:
        - name: steadfed
          {{- include "steadfed.container" . | nindent 10 }}
          command:
            {{- include (printf "steadfed.%s" .Values.role) . | nindent 12 }}
            - --status=127.0.0.1:7434  # the hub's page has no login, so other pods do not get it
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- if eq .Values.role "hub" }}
          ports: [{name: grpc, containerPort: 7433}]
          {{- end }}
          startupProbe:
            exec: {command: {{ include "steadfed.health" . }}}
            periodSeconds: 5
            timeoutSeconds: 20
            failureThreshold: 120
          livenessProbe:  # patient, since on a crowded node importing torch or one round can take minutes
            exec: {command: {{ include "steadfed.health" . }}}
            periodSeconds: 60
            timeoutSeconds: 60
            failureThreshold: 15
          resources: {{ toJson .Values.resources }}
        # For `kubectl exec` and `kubectl cp`, which so work even while the other container cannot start.
        - name: shell
          {{- include "steadfed.container" . | nindent 10 }}
          command: [sleep, infinity]
          resources: {{ toJson .Values.shellResources }}
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- if eq .Values.role "site" }}
        - name: settings
          projected:
            sources:
              - secret: {name: {{ .Values.site.tokenSecret | default .Release.Name | quote }}, items: [{key: token, path: token}]}
              - configMap: {name: {{ .Release.Name | quote }}}
        {{- with .Values.site.dataClaim }}
        - {name: data, persistentVolumeClaim: {claimName: {{ quote . }}, readOnly: true}}
        {{- end }}
        {{- end }}
  volumeClaimTemplates:  # so that `helm uninstall` keeps the keys and the models
    - metadata: {name: srv}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: {{ .Values.storage.size | quote }}}}
        {{- if kindIs "string" .Values.storage.className }}
        storageClassName: {{ .Values.storage.className | quote }}
        {{- end }}
