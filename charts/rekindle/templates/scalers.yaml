{{- range $name, $spec := .Values.pools }}
{{- if and $spec $spec.autoscaling (ne $.Values.autoscaler "builtin") }}
{{- $min := dig "minReplicas" 1 $spec.autoscaling | int }}
{{- $max := int $spec.autoscaling.maxReplicas }}
{{- if gt $min $max }}
{{- fail (printf "pools.%s.autoscaling: minReplicas must not exceed maxReplicas" $name) }}
{{- end }}
---
{{- /*
The metric is already a number of agents, and already smoothed. So the target is one for each
replica, and the HPA adds no delay of its own.
*/}}
{{- if eq $.Values.autoscaler "hpa" }}
{{- if eq $min 0 }}
{{- fail (printf "pools.%s.autoscaling: an HPA cannot scale to zero; use the autoscaler builtin or keda" $name) }}
{{- end }}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {{ quote $name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "rekindle.labels" $ | nindent 4 }}
spec:
  scaleTargetRef: {apiVersion: rekindle.dev/v1alpha1, kind: ModelPool, name: {{ quote $name }}}
  minReplicas: {{ $min }}
  maxReplicas: {{ $max }}
  behavior:
    scaleDown: {stabilizationWindowSeconds: 0}
  metrics:
    - type: External
      external:
        metric:
          name: rekindle_desired_agents
          selector:
            matchLabels: {pool: {{ quote $name }}}
        target: {type: AverageValue, averageValue: "1"}
{{- else }}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: {{ quote $name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "rekindle.labels" $ | nindent 4 }}
spec:
  scaleTargetRef: {apiVersion: rekindle.dev/v1alpha1, kind: ModelPool, name: {{ quote $name }}}
  minReplicaCount: {{ $min }}
  maxReplicaCount: {{ $max }}
  {{- if eq $min 0 }}
  pollingInterval: 5
  cooldownPeriod: 30
  {{- end }}
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleDown: {stabilizationWindowSeconds: 0}
  triggers:
    - type: prometheus
      metricType: AverageValue
      metadata:
        serverAddress: {{ required "the autoscaler keda needs keda.prometheusUrl" $.Values.keda.prometheusUrl | toJson }}
        query: max by (namespace, pool) (rekindle_desired_agents{namespace="{{ $.Release.Namespace }}", pool="{{ $name }}"})
        threshold: "1"
        # A missing series must not read as 0, and stop the pool.
        ignoreNullValues: "false"
        {{- with omit $.Values.keda.triggerMetadata "serverAddress" "query" "threshold" "ignoreNullValues" }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with $.Values.keda.authenticationRef }}
      authenticationRef: {{ toJson . }}
      {{- end }}
{{- end }}
{{- end }}
{{- end }}
