# Begins the names of the release's objects, and is the Service's name. Empty: the release's name.
fullnameOverride: ""
# Labels for every object and pod of the release. Changing them replaces the agents.
commonLabels: {}

# The image of the controllers, and of the agents of every pool that names no other.
image:
  repository: localhost/rekindle
  tag: dev
  digest: ""  # As sha256:…. If it is given, it decides the image, whatever the tag says.
  pullPolicy: IfNotPresent
  pullSecrets: []  # Names of Secrets.

# A map of name to ModelPool spec; see `kubectl explain modelpool.spec`. For example:
#   chat:
#     model: {id: Qwen/Qwen3-0.6B}
#     gpusPerAgent: 1
#     autoscaling: {minReplicas: 1, maxReplicas: 4}
pools: {}

# What scales those pools that have `autoscaling`:
#   builtin  the operator, with nothing else installed
#   hpa      a HorizontalPodAutoscaler, which needs an adapter for external metrics
#   keda     a KEDA ScaledObject, which needs keda.prometheusUrl
autoscaler: builtin
keda:
  prometheusUrl: ""
  authenticationRef: {}  # A TriggerAuthentication, such as {name: prometheus}.
  triggerMetadata: {}    # More settings for the trigger, such as {authModes: bearer}.

# A Secret whose entry is a YAML map of tenant to key. Without one, a controller generates a key
# and keeps it in the Secret RELEASE-api-key.
apiKeys:
  existingSecret: ""
  key: api-keys.yaml
  open: false  # Serves anyone without a key. It has no effect beside existingSecret.

# A Secret whose entry `token` the controllers and agents share. Without one, a controller makes it.
clusterToken:
  existingSecret: ""

# The same, for the token with which a scraper sees each tenant's metrics and not only their sums.
metricsToken:
  existingSecret: ""

# A kubernetes.io/tls Secret. With one, the Service speaks HTTPS.
tls:
  existingSecret: ""

# Namespaces whose pools this release runs, beside its own.
watchNamespaces: []

# Lets the controllers read the ModelPool CRD, to report a stale one. This is the chart's only
# cluster-wide permission.
checkCrd: true

controller:
  replicas: 2
  drainSeconds: 300  # How long a stopping replica's streams may run on.
  resources:
    requests: {cpu: 250m, memory: 512Mi}
  extraArgs: []
  podAnnotations: {}
  podLabels: {}
  nodeSelector: {}
  tolerations: []
  priorityClassName: ""
  # Merged over the pod's template as a pool's podTemplate is. The container is called controller.
  podTemplate: {}

# The controllers' account. The chart binds its roles to it, whoever creates it.
serviceAccount:
  create: true
  name: ""  # Empty: RELEASE-controller.
  annotations: {}

service:
  type: ClusterIP
  port: 8000
  annotations: {}

ingress:
  enabled: false
  className: ""
  annotations: {}
  # For example, [{host: llm.example.com, paths: [{path: /v1, pathType: Prefix}]}]. A host without
  # paths gets them all. Empty: every host.
  hosts: []
  tls: []  # As in an Ingress.

# A Gateway API HTTPRoute.
httpRoute:
  enabled: false
  annotations: {}
  parentRefs: []  # The Gateways, such as [{name: public, namespace: gateways}].
  hostnames: []
  # Rules without their backendRefs. Empty: every path. Unless a rule has `timeouts`, the Gateway's
  # time limit for a request is turned off, since it would cut long answers short.
  rules: []

# Admits only controllers and other agents to an agent's cluster port, and nobody to its own API.
networkPolicy:
  enabled: false
  apiFrom: []      # NetworkPolicy peers that may use the API. Empty: anyone.
  metricsFrom: []  # Those that may read metrics. Empty: anyone.

# These two need the Prometheus Operator. `labels` are for its selectors.
podMonitor:
  enabled: false
  interval: 15s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}

# A ConfigMap for each Grafana dashboard, with the `labels` that Grafana's sidecar looks for.
dashboards:
  enabled: false
  namespace: ""  # Empty: the release's.
  labels: {grafana_dashboard: "1"}
  annotations: {}
