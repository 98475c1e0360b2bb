{{/* The controllers' pod template, before controller.podTemplate is merged over it. */}}
{{- define "rekindle.controllerPod" -}}
{{- $selector := include "rekindle.selector" (list . "controller") }}
{{- $settings := .Values.controller }}
metadata:
  labels: {{- merge dict $settings.podLabels (.Values.commonLabels | default dict) | toYaml | nindent 4 }}
  {{- with $settings.podAnnotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  serviceAccountName: {{ include "rekindle.serviceAccount" . | quote }}
  enableServiceLinks: false
  terminationGracePeriodSeconds: {{ add $settings.drainSeconds 15 }}
  {{- include "rekindle.podSecurity" . | nindent 2 }}
  {{- range $key := list "nodeSelector" "tolerations" "priorityClassName" }}
  {{- with get $settings $key }}
  {{ $key }}: {{ toJson . }}
  {{- end }}
  {{- end }}
  affinity:
    podAntiAffinity:
      preferredDuringSchedulingIgnoredDuringExecution:
        - weight: 100
          podAffinityTerm:
            topologyKey: kubernetes.io/hostname
            labelSelector:
              matchLabels: {{- $selector | nindent 16 }}
  containers:
    - name: controller
      {{- include "rekindle.container" . | nindent 6 }}
      args:
        - controller
        - --kubernetes
        - --release={{ .Release.Name }}
        {{- /* An image that is too old to generate a key refuses this flag, and so cannot run open. */}}
        - --name-prefix={{ include "rekindle.fullname" . }}
        {{- range $key, $value := .Values.commonLabels }}
        - {{ include "rekindle.arg" (printf "--common-label=%s=%s" $key $value) }}
        {{- end }}
        - --host=0.0.0.0
        - --port=8000
        - --metrics-port=9090
        - --drain-timeout={{ int $settings.drainSeconds }}s
        - {{ include "rekindle.arg" (printf "--agent-image=%s" (include "rekindle.image" .)) }}
        - --agent-pull-policy={{ .Values.image.pullPolicy }}
        {{- range .Values.image.pullSecrets }}
        - {{ include "rekindle.arg" (printf "--agent-pull-secret=%s" .) }}
        {{- end }}
        {{- range .Values.watchNamespaces }}
        - --watch-namespace={{ . }}
        {{- end }}
        {{- with .Values.clusterToken.existingSecret }}
        - --cluster-token-secret={{ . }}
        {{- end }}
        {{- with (.Values.metricsToken).existingSecret }}
        - --metrics-token-secret={{ . }}
        {{- end }}
        {{- if include "rekindle.open" . }}
        - --open-api
        {{- end }}
        {{- if .Values.checkCrd }}
        - --check-crd
        {{- end }}
        {{- if .Values.apiKeys.existingSecret }}
        - --api-keys=/etc/rekindle/api-keys/api-keys.yaml
        {{- end }}
        {{- if .Values.tls.existingSecret }}
        - --tls-cert=/etc/rekindle/tls/tls.crt
        - --tls-key=/etc/rekindle/tls/tls.key
        {{- end }}
        {{- range $settings.extraArgs }}
        - {{ include "rekindle.arg" . }}
        {{- end }}
      ports:
        - {name: api, containerPort: 8000}
        - {name: metrics, containerPort: 9090}
      # A controller listens only after it has read the pools, which may wait for the API server.
      startupProbe:
        httpGet: {path: /healthz, port: metrics}
        periodSeconds: 1
        timeoutSeconds: 1
        failureThreshold: 300
      readinessProbe:
        httpGet: {path: /readyz, port: metrics}
        periodSeconds: 2
        timeoutSeconds: 5
      livenessProbe:
        httpGet: {path: /healthz, port: metrics}
        timeoutSeconds: 5
        failureThreshold: 6
      # New connections arrive until every node has heard that this pod is leaving, so it waits.
      lifecycle:
        preStop:
          sleep: {seconds: 5}
      resources: {{- toYaml $settings.resources | nindent 8 }}
      {{- if or .Values.apiKeys.existingSecret .Values.tls.existingSecret }}
      volumeMounts:
        {{- if .Values.apiKeys.existingSecret }}
        - {name: api-keys, mountPath: /etc/rekindle/api-keys, readOnly: true}
        {{- end }}
        {{- if .Values.tls.existingSecret }}
        - {name: tls, mountPath: /etc/rekindle/tls, readOnly: true}
        {{- end }}
  volumes:
    {{- with .Values.apiKeys.existingSecret }}
    - name: api-keys
      secret:
        secretName: {{ quote . }}
        items: [{key: {{ toJson $.Values.apiKeys.key }}, path: api-keys.yaml}]
    {{- end }}
    {{- with .Values.tls.existingSecret }}
    - name: tls
      secret: {secretName: {{ quote . }}}
    {{- end }}
      {{- end }}
{{- end }}
