# One site. Replace client-00 with its name. It needs the Secret steadfed-client-00, and its rows as
# rows.csv on the volume: see docs/cluster.md.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: steadfed-client-00
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 10Gi}}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: steadfed-client-00
spec:
  backoffLimit: 100
  template:
    metadata:
      labels: {app.kubernetes.io/name: steadfed, app.kubernetes.io/component: worker}
    spec:
      restartPolicy: OnFailure
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 1000, runAsGroup: 1000, fsGroup: 1000}
      containers:
        - name: worker
          image: steadfed
          imagePullPolicy: IfNotPresent
          args: [steadfed, worker, --server, "coordinator:7433", --certs, /certs, --data, /site/rows.csv,
                 --state, /site/state, --status, "0.0.0.0:7434", --log, json]
          ports: [{name: status, containerPort: 7434}]
          startupProbe: {httpGet: {path: /healthz, port: status}, periodSeconds: 2, failureThreshold: 150}
          livenessProbe: {httpGet: {path: /healthz, port: status}, timeoutSeconds: 10}
          resources: {requests: {cpu: "1", memory: 1Gi}}  # for a GPU, add limits: {nvidia.com/gpu: 1}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: certs, mountPath: /certs, readOnly: true}
            - {name: site, mountPath: /site}
      volumes:
        - {name: certs, secret: {secretName: steadfed-client-00, defaultMode: 288}}  # 0440
        - {name: site, persistentVolumeClaim: {claimName: steadfed-client-00}}
