{{- $prefix := include "rekindle.fullname" . }}
{{- $name := printf "%s-controller" $prefix }}
{{- $account := include "rekindle.serviceAccount" . }}
{{- /* This maps each Secret that the controllers read to whether they also generate it. */}}
{{- $secrets := dict
  (.Values.clusterToken.existingSecret | default (printf "%s-cluster-token" $prefix)) (not .Values.clusterToken.existingSecret)
  (include "rekindle.metricsToken" .) (not (.Values.metricsToken).existingSecret) }}
{{- with include "rekindle.generatedKey" . }}{{ $_ := set $secrets . true }}{{ end }}
{{- if dig "create" true (.Values.serviceAccount | default dict) }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ quote $account }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "rekindle.labels" . | nindent 4 }}
  {{- with (.Values.serviceAccount).annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- else if not .Values.serviceAccount.name }}
{{- fail "serviceAccount.create is false, so serviceAccount.name must name an account that exists" }}
{{- end }}
{{- range $namespace := include "rekindle.namespaces" . | fromJsonArray }}
---
# The name is fixed, so that Helm refuses a second release that would run the same pools.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: rekindle-operator
  namespace: {{ quote $namespace }}
  labels: {{- include "rekindle.labels" $ | nindent 4 }}
rules:
  - {apiGroups: [rekindle.dev], resources: [modelpools], verbs: [list, watch]}
  - {apiGroups: [rekindle.dev], resources: [modelpools/status, modelpools/scale], verbs: [patch]}
  - {apiGroups: [apps], resources: [deployments], verbs: [list, watch, create, patch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [create, patch]}
  - {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [events], verbs: [list, watch, create]}
  {{- if eq $namespace $.Release.Namespace }}
  - {apiGroups: [apps], resources: [deployments], resourceNames: [{{ $name }}], verbs: [get]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [{{ $name }}], verbs: [get, create, patch]}
  {{- range $secret, $generated := $secrets }}
  - {apiGroups: [""], resources: [secrets], resourceNames: [{{ quote $secret }}], verbs: [list, watch{{ if $generated }}, create, patch{{ end }}]}
  {{- end }}
  {{- else }}
  - {apiGroups: [""], resources: [secrets], resourceNames: [{{ $prefix }}-cluster-token-copy], verbs: [create, patch]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: rekindle-operator
  namespace: {{ quote $namespace }}
  labels: {{- include "rekindle.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: rekindle-operator}
subjects:
  - {kind: ServiceAccount, name: {{ quote $account }}, namespace: {{ quote $.Release.Namespace }}}
{{- end }}
{{- if .Values.checkCrd }}
{{- $role := printf "rekindle:%s:%s" .Release.Namespace .Release.Name }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ quote $role }}
  labels: {{- include "rekindle.labels" . | nindent 4 }}
rules:
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [modelpools.rekindle.dev]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ quote $role }}
  labels: {{- include "rekindle.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote $role }}}
subjects:
  - {kind: ServiceAccount, name: {{ quote $account }}, namespace: {{ quote .Release.Namespace }}}
{{- end }}
