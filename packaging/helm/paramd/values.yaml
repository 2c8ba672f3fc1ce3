# docs/kubernetes.md, in paramd's repository, explains these.

image:
  repository: "" # where you have pushed what `./run image` makes. Required
  tag: "" # the chart's appVersion by default. TAG@sha256:DIGEST pins it
  pullPolicy: IfNotPresent
  pullSecrets: [] # their names

# There are shards * (1 + standbys) + spares pods. An upgrade that changes these resizes the cluster.
shards: 2
standbys: 1
spares: 1
resizeTimeoutSeconds: 3600 # give `helm upgrade` a --timeout as long as a resize takes

# For each pod. Memory is its request and its limit. CPU has no limit, since a pod that is throttled
# looks dead to its standby.
memory: 2Gi
cpu: 1

gpu:
  enabled: false
  resource: nvidia.com/gpu
  memory: "" # of one GPU, such as 80Gi, for the grace period. Required if it is enabled

# The bytes a second at which a pod can save, and fill a standby. The grace period comes from this.
saveRate: 100Mi

storage:
  # volumes: one for each pod. shared: one claim for all. none: only `remote` keeps checkpoints.
  kind: volumes
  size: 20Gi # for volumes. Kubernetes lets no upgrade change this or the next
  className: ""
  claim: "" # for shared: a ReadWriteMany claim that exists

remote:
  path: "" # rclone's NAME:PATH, or a /PATH of extraVolumeMounts
  secret: "" # with the key rclone.conf

security:
  enabled: true # without it there is no TLS and no token, and anyone who reaches a pod is its admin
  tlsSecret: "" # with tls.crt, tls.key and ca.crt. By default the chart makes one
  tokenSecret: "" # with reader, worker and admin. By default the chart makes one

etcd:
  endpoints: [] # URLs of your own etcd. By default the chart starts one
  # For your own:
  tlsSecret: "" # with ca.crt
  clientCertificate: false # that Secret also has tls.crt and tls.key
  user: ""
  passwordSecret: "" # with password
  allowPlaintext: false # for http URLs
  # For the chart's:
  members: 3 # or 5, or 1 for a trial. No upgrade can change it
  className: ""

# These need the Prometheus Operator.
monitoring:
  monitor: false
  rules: false # they cover all clusters, so one release should have them
  labels: {} # by which your Prometheus selects monitors and rules

clusterName: "" # NAMESPACE.NAME by default. It marks the keys in etcd, the volumes and the remote
clusterDomain: cluster.local

# Further keys of paramd.conf.
settings:
  save-every: 15m

requireSpread: false # leave a pod pending rather than put it on a host that has more than another
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
runtimeClassName: ""
podLabels: {}
podAnnotations: {}
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
