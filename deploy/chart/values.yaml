# For a parent chart that depends on this one with `condition: coppice.enabled`.
enabled: true

# kubernetes, openshift or hypershift. It decides the permissions.
platform: kubernetes

image:
  repository: localhost/coppice
  # Empty means the chart's appVersion.
  tag: ""
  # If set, it is used in place of the tag.
  digest: ""
  pullPolicy: ""

# For the operator, the exporters and the scheduler. A parent chart's global.imagePullSecrets are added.
imagePullSecrets: []

# On plain Kubernetes: the node label whose value a group's poolName is, and the kubelet's configuration on the nodes.
# Empty means node-pool and /var/lib/kubelet/config.yaml.
poolLabel: ""
kubeletConfigFile: ""

exporter:
  # Empty means the one that the exporters run already, else upstream's.
  image: ""
  # Allows spec.imageSpec in the NUMAResourcesOperator.
  allowImageSpec: false

scheduler:
  # false also removes its permissions, which include binding and deleting any pod.
  enabled: true
  # More image digests to trust.
  digests: []
  # false allows any image.
  validateImage: true

# Lets the operator pause and resume MachineConfigPools, as spec.rollout.governs: AllChanges needs.
pausePools: false

crds:
  # An upgrade updates them, and an uninstall keeps them. false leaves another installer's alone.
  install: true

monitoring:
  # A ServiceMonitor and alert rules, for a cluster with the Prometheus Operator's CRDs.
  enabled: false
  # For both, such as those by which your Prometheus selects them.
  labels: {}

# Takes the Go operator's Deployment name, pod labels, container name and ServiceAccount. Remove that operator first.
goOperatorNames: false

extraArgs: []
extraEnv: []
podAnnotations: {}

# Each of these replaces the field of source/kubernetes/deployment.yaml, unless it is null.
# There are two replicas, or one with goOperatorNames.
replicas: null
resources: null
nodeSelector: null
tolerations: null
affinity: null
priorityClassName: null
