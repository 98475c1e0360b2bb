{{- $name := printf "%s-controller" (include "rekindle.fullname" .) }}
{{- $selector := include "rekindle.selector" (list . "controller") }}
{{- $settings := .Values.controller }}
{{- $pod := include "rekindle.controllerPod" . | fromYaml }}
{{- include "rekindle.merge" (list $pod ($settings.podTemplate | default dict)) }}
{{- include "rekindle.merge" (list $pod.metadata.labels (fromYaml $selector)) }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "rekindle.labels" . | nindent 4 }}
spec:
  replicas: {{ int $settings.replicas }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {{- $selector | nindent 6 }}
  template: {{- toYaml $pod | nindent 4 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "rekindle.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- $selector | nindent 6 }}
