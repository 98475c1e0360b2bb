# The Service's name, and the prefix of the other objects' names. By default it is the release's name.
fullnameOverride: ""
# Labels for every object and pod of the release. Changing them replaces the agents.
commonLabels: {}

# The image of the controllers, and of the agents of every pool that names no other.
image:
  repository: localhost/rekindle
  tag: dev
  digest: ""  # A digest such as sha256:… decides the image, whatever the tag says.
  pullPolicy: IfNotPresent
  pullSecrets: []  # The names of Secrets that hold registry credentials.

# A map of name to ModelPool spec; see `kubectl explain modelpool.spec`. For example:
#   chat:
#     model: {id: Qwen/Qwen3-0.6B}
#     gpusPerAgent: 1
#     engine: {quantization: fp8}
#     autoscaling: {minReplicas: 1, maxReplicas: 4}
pools: {}

# This chooses what scales the pools whose spec has `autoscaling`:
#   builtin  the operator, with nothing else installed
#   hpa      a HorizontalPodAutoscaler, which needs an adapter for external metrics
#   keda     a KEDA ScaledObject, which needs keda.prometheusUrl
autoscaler: builtin
keda:
  prometheusUrl: ""
  authenticationRef: {}  # A TriggerAuthentication, such as {name: prometheus}.
  triggerMetadata: {}    # More settings for the trigger, such as {authModes: bearer}.

# The API keys are in a Secret, whose entry `key` is a YAML map from each tenant to its keys.
# Without that Secret, a controller generates a key and keeps it in the Secret RELEASE-api-key.
apiKeys:
  existingSecret: ""
  key: api-keys.yaml
  open: false  # If true, the API needs no key. It is ignored if existingSecret is set.

# Controllers and agents authenticate each other with the entry `token` of this Secret. Without
# one, a controller generates the token.
clusterToken:
  existingSecret: ""

# A scraper that presents the entry `token` of this Secret sees each tenant's metrics, and not only
# their sums. Without one, a controller generates the token.
metricsToken:
  existingSecret: ""

# If this names a kubernetes.io/tls Secret, the Service speaks HTTPS.
tls:
  existingSecret: ""

# The release runs the pools of these namespaces, as well as those of its own.
watchNamespaces: []

# If true, the controllers read the ModelPool CRD and report a stale one. This is the chart's only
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
  # This is merged over the controllers' pod template, by the same rules as a pool's podTemplate.
  # The container is called controller.
  podTemplate: {}

# The controllers' account. The chart binds its roles to it, whoever creates it.
serviceAccount:
  create: true
  name: ""  # By default it is RELEASE-controller.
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
  # paths matches every path, and an empty list matches every host.
  hosts: []
  tls: []  # This becomes the Ingress's spec.tls.

# A Gateway API HTTPRoute.
httpRoute:
  enabled: false
  annotations: {}
  parentRefs: []  # The Gateways, such as [{name: public, namespace: gateways}].
  hostnames: []
  # The chart adds backendRefs to each rule, and an empty list matches every path. Unless a rule has
  # `timeouts`, the Gateway's time limit is turned off, since it would cut long answers short.
  rules: []

# With these policies, only controllers and other agents reach an agent's cluster port, and nobody
# reaches an agent's own API.
networkPolicy:
  enabled: false
  apiFrom: []      # The NetworkPolicy peers that may use the API. If it is empty, anyone may.
  metricsFrom: []  # The peers that may read metrics. If it is empty, anyone may.

# The PodMonitor and the PrometheusRule need the Prometheus Operator. Set `labels` to those that its
# selectors look for.
podMonitor:
  enabled: false
  interval: 15s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}

# This makes a ConfigMap for each dashboard, with the `labels` that Grafana's sidecar looks for.
dashboards:
  enabled: false
  namespace: ""  # By default it is the release's namespace.
  labels: {grafana_dashboard: "1"}
  annotations: {}
