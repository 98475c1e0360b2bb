{{- if (.Values.httpRoute).enabled }}
{{- $route := .Values.httpRoute }}
{{- if not $route.parentRefs }}
{{- fail "httpRoute.parentRefs must name a Gateway" }}
{{- end }}
{{- $backend := dict "name" (include "rekindle.fullname" .) "port" (int .Values.service.port) }}
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: {{ include "rekindle.fullname" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "rekindle.labels" . | nindent 4 }}
  {{- with $route.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  parentRefs: {{- toYaml $route.parentRefs | nindent 4 }}
  {{- with $route.hostnames }}
  hostnames: {{- toYaml . | nindent 4 }}
  {{- end }}
  rules:
    {{- range $route.rules | default (list dict) }}
    {{- $rule := set (deepCopy .) "backendRefs" (list $backend) }}
    {{- if not (hasKey . "timeouts") }}{{ $_ := set $rule "timeouts" (dict "request" "0s") }}{{ end }}
    - {{ toJson $rule }}
    {{- end }}
{{- end }}
