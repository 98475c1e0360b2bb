{{/*
`helm upgrade --reuse-values` does not add the defaults of values that the installed chart lacked.
So a template reads a value that may be absent as (.Values.section).key, or with a default.
*/}}

{{- define "rekindle.fullname" -}}
{{ .Values.fullnameOverride | default .Release.Name }}
{{- end }}

{{- define "rekindle.labels" -}}
{{- $ours := dict
  "app.kubernetes.io/name" "rekindle"
  "app.kubernetes.io/instance" .Release.Name
  "app.kubernetes.io/version" .Chart.AppVersion
  "app.kubernetes.io/managed-by" .Release.Service }}
{{- merge $ours (.Values.commonLabels | default dict) | toYaml }}
{{- end }}

{{/* Prints the labels that select one component's pods. Its argument is (list $ COMPONENT). */}}
{{- define "rekindle.selector" -}}
app.kubernetes.io/name: rekindle
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "rekindle.image" -}}
{{- with .Values.image -}}
{{ .repository }}:{{ if .digest }}{{ splitList "@" .tag | first }}@{{ .digest }}{{ else }}{{ .tag }}{{ end }}
{{- end }}
{{- end }}

{{- define "rekindle.serviceAccount" -}}
{{ (.Values.serviceAccount).name | default (printf "%s-controller" (include "rekindle.fullname" .)) }}
{{- end }}

{{/* Prints "true" if the API needs no key, and else nothing. A Secret of keys always closes it. */}}
{{- define "rekindle.open" -}}
{{ if and .Values.apiKeys.open (not .Values.apiKeys.existingSecret) }}true{{ end }}
{{- end }}

{{/* Prints the name of the Secret for a generated API key, or nothing if none is generated. */}}
{{- define "rekindle.generatedKey" -}}
{{ if not (or .Values.apiKeys.open .Values.apiKeys.existingSecret) }}{{ include "rekindle.fullname" . }}-api-key{{ end }}
{{- end }}

{{- define "rekindle.metricsToken" -}}
{{ (.Values.metricsToken).existingSecret | default (printf "%s-metrics-token" (include "rekindle.fullname" .)) }}
{{- end }}

{{/* Prints the namespaces that the release watches, its own included, as a JSON list. */}}
{{- define "rekindle.namespaces" -}}
{{ prepend .Values.watchNamespaces .Release.Namespace | uniq | toJson }}
{{- end }}

{{- define "rekindle.scheme" -}}
{{ if .Values.tls.existingSecret }}https{{ else }}http{{ end }}
{{- end }}

{{/* Quotes a container's argument, so that Kubernetes does not expand $(NAME) in it. */}}
{{- define "rekindle.arg" -}}
{{ replace "$" "$$" . | toJson }}
{{- end }}

{{/* This names no user, so a pod runs as the image's or as one that OpenShift assigns. */}}
{{- define "rekindle.podSecurity" -}}
securityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ toJson . }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "rekindle.container" -}}
image: {{ include "rekindle.image" . | toJson }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}
