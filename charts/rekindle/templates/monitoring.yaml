{{- if .Values.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "rekindle.fullname" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (include "rekindle.labels" . | fromYaml) .Values.podMonitor.labels | toYaml | nindent 4 }}
spec:
  namespaceSelector:
    matchNames: {{ include "rekindle.namespaces" . }}
  selector:
    matchLabels:
      app.kubernetes.io/name: rekindle
      app.kubernetes.io/instance: {{ .Release.Name | quote }}
  podMetricsEndpoints:
    - port: metrics
      interval: {{ .Values.podMonitor.interval }}
      authorization:
        credentials: {name: {{ include "rekindle.metricsToken" . | quote }}, key: token}
      # Rules and dashboards join a pool's series from agents with those from controllers, so all
      # get the release's namespace. A pool in another namespace has that in its `pool` label.
      metricRelabelings:
        - targetLabel: namespace
          replacement: {{ .Release.Namespace | quote }}
{{- end }}
{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "rekindle.fullname" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (include "rekindle.labels" . | fromYaml) .Values.prometheusRule.labels | toYaml | nindent 4 }}
spec:
  {{- $watched := printf "namespace=~%q" (include "rekindle.namespaces" . | fromJsonArray | join "|") }}
  {{- .Files.Get "dashboards/rules.yaml" | replace `namespace=~".*"` $watched | fromYaml | toYaml | nindent 2 }}
{{- end }}
