# One release is one hub or one site. docs/cluster.md has the commands.
role: ""  # hub or site

image: ""  # built from deploy/Dockerfile, such as registry.example.org/steadfed:1
imagePullPolicy: IfNotPresent
imagePullSecrets: []

hub:
  # NAME[:PORT] that the sites dial, which tokens carry. By default the Service's name, for sites in this cluster.
  host: ""
  service:
    type: ClusterIP  # LoadBalancer or NodePort for sites elsewhere. It must pass TCP through, and not end TLS
    port: 7433
    nodePort: null
    annotations: {}

site:
  token: ""  # from `steadfed hub invite`
  tokenSecret: ""  # or a Secret of yours that has it as `token`
  data: patients.csv  # a file or folder on the site's volume, which the site waits for; or a path under /data
  dataClaim: ""  # a PersistentVolumeClaim of yours, which is mounted read-only at /data
  policy: ""  # a policy file's text: --set-file site.policy=policy.yaml

extraArgs: []  # for `steadfed hub serve` or `steadfed join`
env: []  # such as https_proxy
storage:
  size: 10Gi
  className: null  # the cluster's default
resources:  # for a GPU, add limits: {nvidia.com/gpu: 1}
  requests: {cpu: 250m, memory: 1Gi}
shellResources:  # of the container that `kubectl exec` enters, where `predict` and `hub draft` run
  requests: {cpu: 10m, memory: 64Mi}
podSecurityContext:
  runAsUser: 1000
  runAsGroup: 1000
  fsGroup: 1000
nodeSelector: {}
tolerations: []
