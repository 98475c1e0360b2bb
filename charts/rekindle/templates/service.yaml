apiVersion: v1
kind: Service
metadata:
  name: {{ include "rekindle.fullname" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "rekindle.labels" . | nindent 4 }}
  {{- with .Values.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "rekindle.selector" (list . "controller") | nindent 4 }}
  ports:
    - name: {{ include "rekindle.scheme" . }}
      port: {{ int .Values.service.port }}
      targetPort: api
{{- range include "rekindle.namespaces" . | fromJsonArray }}
---
# Controllers and agents call each other by address. A service mesh gives such calls its mutual TLS
# only if a headless Service lists the address, so agents that are draining stay listed too. The
# port is declared as plain TCP, since it carries Rekindle's own TLS.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "rekindle.fullname" $ }}-agents
  namespace: {{ quote . }}
  labels: {{- include "rekindle.labels" $ | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "rekindle.selector" (list $ "agent") | nindent 4 }}
  ports:
    - {name: tcp-cluster, appProtocol: tcp, port: 8001, targetPort: cluster}
{{- end }}
