# The coordinator. It needs the ConfigMap steadfed-server and the Secret steadfed-coordinator: see docs/cluster.md.
apiVersion: v1
kind: Service
metadata:
  name: coordinator
spec:
  selector: {app.kubernetes.io/name: steadfed, app.kubernetes.io/component: coordinator}
  ports: [{name: grpc, port: 7433, targetPort: grpc}]
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: steadfed-runs
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 10Gi}}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: steadfed-coordinator
spec:
  backoffLimit: 100
  template:
    metadata:
      labels: {app.kubernetes.io/name: steadfed, app.kubernetes.io/component: coordinator}
    spec:
      restartPolicy: OnFailure
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 1000, runAsGroup: 1000, fsGroup: 1000}
      containers:
        - name: coordinator
          image: steadfed
          imagePullPolicy: IfNotPresent
          args: [steadfed, server, /config/server.yaml, --listen, "0.0.0.0:7433", --certs, /certs,
                 --out, /runs/run, --resume, --status, "0.0.0.0:7434", --log, json]
          ports: [{name: grpc, containerPort: 7433}, {name: status, containerPort: 7434}]
          startupProbe: {httpGet: {path: /healthz, port: status}, periodSeconds: 2, failureThreshold: 150}
          livenessProbe: {httpGet: {path: /healthz, port: status}, timeoutSeconds: 10}
          resources: {requests: {cpu: "1", memory: 1Gi}}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: config, mountPath: /config, readOnly: true}
            - {name: certs, mountPath: /certs, readOnly: true}
            - {name: runs, mountPath: /runs}
      volumes:
        - {name: config, configMap: {name: steadfed-server}}
        - {name: certs, secret: {secretName: steadfed-coordinator, defaultMode: 288}}  # 0440
        - {name: runs, persistentVolumeClaim: {claimName: steadfed-runs}}
