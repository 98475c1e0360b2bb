{{- if .Values.networkPolicy.enabled }}
{{- $policy := .Values.networkPolicy }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "rekindle.fullname" . }}-controller
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "rekindle.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "rekindle.selector" (list . "controller") | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8000}]
      {{- with $policy.apiFrom }}
      from:
        {{- toYaml . | nindent 8 }}
        - podSelector:
            matchLabels: {{- include "rekindle.selector" (list $ "test") | nindent 14 }}
      {{- end }}
    - ports: [{port: 9090}]
      {{- with $policy.metricsFrom }}
      from: {{- toYaml . | nindent 8 }}
      {{- end }}
{{- range include "rekindle.namespaces" . | fromJsonArray }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "rekindle.fullname" $ }}-agents
  namespace: {{ quote . }}
  labels: {{- include "rekindle.labels" $ | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "rekindle.selector" (list $ "agent") | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8001}]
      from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: {{ quote $.Release.Namespace }}}
          podSelector:
            matchLabels: {{- include "rekindle.selector" (list $ "controller") | nindent 14 }}
        - podSelector:
            matchLabels: {{- include "rekindle.selector" (list $ "agent") | nindent 14 }}
    - ports: [{port: 9090}]
      {{- with $policy.metricsFrom }}
      from: {{- toYaml . | nindent 8 }}
      {{- end }}
{{- end }}
{{- end }}
