apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: modelpools.rekindle.dev
  annotations:
    # Raise this with every change to the schema, together with the operator's kSchemaRevision.
    rekindle.dev/schema-revision: "3"
spec:
  group: rekindle.dev
  scope: Namespaced
  names: {kind: ModelPool, listKind: ModelPoolList, plural: modelpools, singular: modelpool, shortNames: [mp]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
        scale:
          specReplicasPath: .spec.replicas
          statusReplicasPath: .status.replicas
          labelSelectorPath: .status.selector
      additionalPrinterColumns:
        - {name: Model, type: string, jsonPath: .status.model}
        - {name: Wanted, type: integer, jsonPath: .spec.replicas}
        - {name: Ready, type: integer, jsonPath: .status.readyReplicas}
        - {name: Status, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].reason'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: GPUs, type: integer, jsonPath: .spec.gpusPerAgent, priority: 1}
        - {name: Commit, type: string, jsonPath: .status.commit, priority: 1}
        - {name: Message, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].message', priority: 1}
      schema:
        openAPIV3Schema:
          description: Agents that serve one model, each on a node of its own.
          type: object
          required: [spec]
          x-kubernetes-validations:
            - rule: self.metadata.name.size() <= 40 && !self.metadata.name.contains('.')
              message: a pool's name has 40 characters at most and no dot, since its pods are named after it
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              description: The model to serve, and the agents that serve it.
              type: object
              required: [model]
              x-kubernetes-validations:
                - rule: >-
                    !has(self.model.path) || (has(self.model.volume) && size(dyn(self.model.volume)) > 0) ||
                    (has(self.cache.nvme.volume) && size(dyn(self.cache.nvme.volume)) > 0)
                  fieldPath: .model.volume
                  message: model.path needs the volume that holds it
                - rule: self.gpusPerAgent == 0 || !has(self.engine) || !has(self.engine.engines)
                  fieldPath: .engine.engines
                  message: a GPU pool has one engine for each GPU; set gpusPerAgent instead
              properties:
                model:
                  description: The weights. Give either id or path.
                  type: object
                  x-kubernetes-validations:
                    - rule: has(self.id) != has(self.path)
                      message: give either id (on the hub) or path (in a volume), not both
                    - rule: has(self.id) || !(has(self.revision) || has(self.refresh) || has(self.tokenSecret))
                      message: revision, refresh and tokenSecret apply only to a model with an id
                  properties:
                    id:
                      description: A Hugging Face id, such as meta-llama/Llama-3.1-8B-Instruct.
                      type: string
                      maxLength: 200
                      x-kubernetes-validations:
                        - rule: self.matches('^([A-Za-z0-9_][A-Za-z0-9_.-]*/)?[A-Za-z0-9_][A-Za-z0-9_.-]*$')
                          message: must be a hub id such as Qwen/Qwen3-0.6B; for a folder, use path
                    path:
                      description: The model's folder, relative to the root of the volume.
                      type: string
                      minLength: 1
                      maxLength: 1024
                      x-kubernetes-validations:
                        - rule: "!self.matches('(^|/)[.][.](/|$)')"
                          message: must stay inside the volume, without ..
                    revision:
                      description: A branch, tag or commit on the hub; main by default. The operator looks it up once, and gives every agent status.commit.
                      type: string
                      minLength: 1
                      maxLength: 200
                    refresh:
                      description: Any text, such as a date. Changing it makes the operator look the revision up again, and replace the agents if it has moved.
                      type: string
                      maxLength: 200
                    tokenSecret:
                      description: The Secret, in the pool's namespace, that holds a hub token.
                      type: object
                      required: [name]
                      properties:
                        name: {description: The Secret's name., type: string, minLength: 1, maxLength: 253}
                        key: {description: The entry of the Secret that holds the token., type: string, minLength: 1, maxLength: 253, default: token}
                    volume:
                      description: The volume that holds the weights, as any source that a Pod's volume may have. By default it is the NVMe volume.
                      <<: &volume
                        type: object
                        maxProperties: 1
                        x-kubernetes-preserve-unknown-fields: true
                        properties:
                          hostPath:
                            description: A folder of the node.
                            type: object
                            required: [path]
                            properties:
                              path: {description: The folder's absolute path., type: string, pattern: ^/}
                              type:
                                description: Directory requires the folder to exist, and DirectoryOrCreate creates it.
                                type: string
                                enum: ["", Directory, DirectoryOrCreate]
                          persistentVolumeClaim:
                            description: A claim in the pool's namespace, which all agents mount.
                            type: object
                            required: [claimName]
                            properties:
                              claimName: {description: The claim's name., type: string, minLength: 1}
                              readOnly: {description: Whether the claim is mounted read-only., type: boolean}
                servedModelNames:
                  description: What clients call the model. By default, the pool's name and the model's id. Pools may share a name.
                  type: array
                  minItems: 1
                  maxItems: 32
                  x-kubernetes-list-type: set
                  items:
                    type: string
                    maxLength: 256
                    x-kubernetes-validations:
                      - rule: self.matches('^[^\\x00-\\x1f\\x7f]+$')
                        message: must not be empty or hold control characters
                gpusPerAgent:
                  description: Each agent's nvidia.com/gpu request. An agent runs one engine on each GPU, or runs on the CPU if this is 0.
                  type: integer
                  format: int32
                  minimum: 0
                  maximum: 64
                  default: 0
                image:
                  description: The agents' image. By default, the chart's.
                  type: string
                  maxLength: 512
                  pattern: ^\S*$
                engine:
                  description: The agent's other settings. Each field sets the flag of the same name.
                  type: object
                  properties:
                    maxModelLen:
                      description: The most tokens in a prompt and its answer together. By default, the model's context.
                      <<: &count {type: integer, format: int32, minimum: 1, maximum: 2147483647}
                    maxNumSeqs: {description: The most requests that an engine runs at once., <<: *count}
                    maxQueue: {description: The most requests that may wait for one engine., <<: *count}
                    maxBatchTokens: {description: The most tokens in one step., <<: *count}
                    engines:
                      description: The number of engines in an agent that runs on the CPU.
                      <<: &workers {type: integer, format: int32, minimum: 1, maximum: 4096}
                    threads: {description: "The number of CPU threads. An agent on the CPU requests as many cores. By default it is the pod's CPU limit, or else its request.", <<: *workers}
                    quantization: {description: Packs a 16-bit checkpoint's weights as they load. A checkpoint that is already quantised needs no setting., type: string, enum: [fp8, int4]}
                    kvType: {description: "How KV is stored, in every tier. By default 16bit.", type: string, enum: [16bit, 8bit]}
                    chatTemplate:
                      description: A Jinja template to use in place of the model's, or the path of a file that podTemplate mounts.
                      type: string
                      minLength: 1
                      maxLength: 32000
                    defaultChatTemplateKwargs:
                      description: Variables for the chat template, which a request's chat_template_kwargs override.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    deviceCache:
                      description: KV memory per engine. By default 1Gi on the CPU, and what is free on a GPU.
                      <<: &size
                        x-kubernetes-int-or-string: true
                        anyOf: [{type: integer}, {type: string}]
                        maxLength: 24
                        x-kubernetes-validations:
                          # Before 1.34, the API server costs this as if the text filled a request,
                          # whatever maxLength says. So the expression must stay under 120 characters.
                          - rule: >-
                              type(self) == int ? self >= 0 && self < 1000000000000000000 :
                              self.matches(r'^(\d{1,18}|\d{1,9}(\.\d{1,6})? ?([kKMG]i?)?B?|(\d{1,6}(\.\d{1,6})? ?T|\d{1,3}(\.\d{1,6})? ?P)i?B?)$')
                            message: must be a size such as 512Mi, 2GiB, 1.5T or 0
                    extraArgs:
                      description: Further flags for `rekindle agent`, each as --name=value.
                      type: array
                      maxItems: 64
                      items: {type: string, maxLength: 1024, pattern: "^--[a-z]"}
                cache:
                  description: The tiers of the KV cache below the device.
                  type: object
                  default: {}
                  properties:
                    host:
                      description: The cache tier in host memory.
                      type: object
                      default: {}
                      properties:
                        size: {description: "The tier's size for each agent, which is part of its memory request. 0 turns the tier off.", default: 2Gi, <<: *size}
                    nvme:
                      description: The cache tier on the node's own disk.
                      type: object
                      default: {}
                      properties:
                        size: {description: "The tier's size for each agent. By default it is a tenth of the disk, up to 32Gi. 0 turns the tier off.", <<: *size}
                        volume: {description: "The tier's volume. By default it is an emptyDir, which ends with its pod. A hostPath outlives the pod.", <<: *volume}
                    shared:
                      description: A volume that all agents see. It keeps conversations warm when agents come and go.
                      type: object
                      required: [size, volume]
                      x-kubernetes-validations:
                        - rule: has(self.volume) && size(dyn(self.volume)) > 0
                          fieldPath: .volume
                          message: must name a volume that every node can mount, such as a ReadWriteMany claim
                      properties:
                        size: {description: "The pool's quota on the volume.", <<: *size}
                        volume: {description: "The shared volume, usually a ReadWriteMany persistentVolumeClaim.", <<: *volume}
                    maxAge:
                      description: Blocks that go unused for this long are removed. By default 168h; none keeps them.
                      type: string
                      maxLength: 24
                      x-kubernetes-validations:
                        - rule: self == 'none' || self.matches('^([0-9]{1,5}([.][0-9]{1,3})?(ms|s|m|h))+$') && duration(self) >= duration('1ms')
                          message: must be a time above zero, such as 30m or 168h, or none
                slo:
                  description: Latency targets, which guide the engines and autoscaling.
                  type: object
                  default: {}
                  properties:
                    ttft:
                      description: The target time to a first token.
                      default: 2s
                      <<: &time
                        type: string
                        maxLength: 24
                        x-kubernetes-validations:
                          - rule: self.matches('^([0-9]{1,5}([.][0-9]{1,3})?(ms|s|m|h))+$') && duration(self) >= duration('1ms')
                            message: must be a time above zero, such as 250ms, 20s or 1h30m
                    itl: {description: "The target time between tokens. By default 50ms on a GPU, and 200ms on the CPU.", <<: *time}
                replicas:
                  description: The number of agents. Leave it out if autoscaling, an HPA or KEDA sets it.
                  type: integer
                  format: int32
                  minimum: 0
                  maximum: 10000
                  default: 1
                autoscaling:
                  description: If this is set, the operator keeps replicas at rekindle_desired_agents, within these bounds. It leaves replicas alone while an HPA targets the pool.
                  type: object
                  required: [maxReplicas]
                  x-kubernetes-validations:
                    - rule: "!has(self.maxReplicas) || self.minReplicas <= self.maxReplicas"
                      fieldPath: .minReplicas
                      message: must not exceed maxReplicas
                  properties:
                    minReplicas: {description: "The fewest agents. With 0, an idle pool stops and the next request starts it.", type: integer, format: int32, minimum: 0, default: 1}
                    maxReplicas: {description: The most agents., type: integer, format: int32, minimum: 1, maximum: 10000}
                scaleDownDelay: {description: How long load must stay lower before rekindle_desired_agents falls., default: 5m, <<: *time}
                maxWait: {description: "How long a request waits while the pool has no ready agent, before it gets a 503.", default: 5m, <<: *time}
                drainTimeout: {description: How long a stopping agent may take to finish its streams and save its cache. It sets the pods' grace period., default: 5m, <<: *time}
                strategy:
                  description: A Deployment's strategy. By default agents are replaced one at a time, which needs no spare GPU, and a single agent is replaced by a surge if there is room.
                  type: object
                  x-kubernetes-validations:
                    - rule: "!has(self.rollingUpdate) || !has(self.type) || self.type == 'RollingUpdate'"
                      message: rollingUpdate applies only to the type RollingUpdate
                  properties:
                    type: {description: How agents are replaced., type: string, enum: [RollingUpdate, Recreate]}
                    rollingUpdate:
                      description: The pace of a rolling update.
                      type: object
                      x-kubernetes-validations:
                        - rule: >-
                            !has(self.maxSurge) || !has(self.maxUnavailable) ||
                            !(string(self.maxSurge) in ['0', '0%'] && string(self.maxUnavailable) in ['0', '0%'])
                          message: maxSurge and maxUnavailable cannot both be 0
                      properties:
                        maxSurge:
                          description: How many agents may run beyond replicas, as a number or a percentage.
                          <<: &share
                            x-kubernetes-int-or-string: true
                            anyOf: [{type: integer}, {type: string}]
                            maxLength: 8
                            x-kubernetes-validations:
                              - rule: "type(self) == int ? self >= 0 : self.matches('^[0-9]+%$')"
                                message: must be a number such as 1, or a percentage such as 25%
                        maxUnavailable: {description: "How many agents may be unavailable, as a number or a percentage.", <<: *share}
                prices:
                  description: What the hardware costs, in dollars, as quoted decimal numbers, for the cost metrics. If a part has both a rent and a purchase price, both count.
                  type: object
                  properties:
                    gpuHour:
                      description: The rent of one GPU for an hour.
                      <<: &price
                        type: string
                        maxLength: 24
                        x-kubernetes-validations:
                          - rule: self.matches('^[0-9]{1,12}([.][0-9]+)?$')
                            message: must be a decimal number in quotes, such as "2.50"
                    nodeHour: {description: "The hourly rent of an agent's server, without its GPUs and caches. Pools that share the server divide it.", <<: *price}
                    hostTiBMonth: {description: The rent of a TiB of host cache for a month., <<: *price}
                    nvmeTiBMonth: {description: The rent of a TiB of NVMe for a month., <<: *price}
                    sharedTiBMonth: {description: The rent of a TiB of the shared volume for a month., <<: *price}
                    kWh: {description: The price of a kilowatt-hour., <<: *price}
                    purchase:
                      description: Purchase prices, which are spread over a lifetime.
                      type: object
                      properties:
                        gpu: {description: The price of one GPU., <<: *price}
                        node: {description: "The price of an agent's server, without its GPUs and caches.", <<: *price}
                        hostTiB: {description: The price of a TiB of host memory., <<: *price}
                        nvmeTiB: {description: The price of a TiB of NVMe., <<: *price}
                        sharedTiB: {description: The price of a TiB of the shared volume., <<: *price}
                        lifetimeYears: {description: The years over which purchase prices are spread., type: integer, format: int32, minimum: 1, maximum: 100, default: 3}
                podTemplate:
                  description: This is merged over the agents' pod template. Containers, volumes and variables merge by name, and the agent's container is called agent.
                  type: object
                  properties:
                    metadata:
                      description: The pods' labels and annotations.
                      type: object
                      properties:
                        labels: {description: Further labels., type: object, additionalProperties: {type: string}}
                        annotations: {description: Further annotations., type: object, additionalProperties: {type: string}}
                    spec:
                      description: Any part of a Pod's spec.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
            status:
              description: What the operator last saw.
              type: object
              # Without this default, tools that wait on observedGeneration would take a new pool as ready.
              default: {observedGeneration: 0}
              properties:
                observedGeneration: {description: The generation of the spec that this describes., type: integer, format: int64}
                model: {description: The model's id or path., type: string}
                commit: {description: The commit on the hub that every agent loads., type: string}
                resolvedFrom: {description: "What was looked up to find the commit, as ID@REVISION, followed by #REFRESH if model.refresh is set.", type: string}
                modelBytes: {description: The size of that commit's files., type: integer, format: int64}
                weightBytes: {description: "The memory that the weights take once they are loaded, as `rekindle inspect` gives it. On the CPU it is part of each agent's memory request.", type: integer, format: int64}
                kvBytesPerToken: {description: The size of one token's KV in every tier., type: integer, format: int64}
                replicas: {description: "The number of agents, apart from those that are stopping.", type: integer, format: int32}
                readyReplicas: {description: The number of agents that take requests., type: integer, format: int32}
                updatedReplicas: {description: The number of agents that run the present spec., type: integer, format: int32}
                selector: {description: The label selector of the agents' pods., type: string}
                warmNodes:
                  description: Nodes whose NVMe holds this pool's cache, the most recently used first. New agents prefer them.
                  type: array
                  items: {type: string}
                conditions:
                  description: The conditions Ready, Available, Autoscaling and CrdCurrent.
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status, reason, lastTransitionTime]
                    properties:
                      type: {description: The condition's name., type: string}
                      status: {description: Whether the condition holds., type: string, enum: ["True", "False", Unknown]}
                      reason: {description: "The cause, as one word.", type: string}
                      message: {description: "The cause, as a sentence.", type: string}
                      observedGeneration: {description: The generation that it describes., type: integer, format: int64}
                      lastTransitionTime: {description: When status last changed., type: string, format: date-time}
