apiVersion: v1
kind: Pod
metadata:
  name: {{ include "rekindle.fullname" . }}-test
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (include "rekindle.selector" (list . "test") | fromYaml) (.Values.commonLabels | default dict) | toYaml | nindent 4 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  {{- include "rekindle.podSecurity" . | nindent 2 }}
  containers:
    - name: test
      {{- include "rekindle.container" . | nindent 6 }}
      {{- with include "rekindle.generatedKey" . }}
      env:
        - name: API_KEYS
          valueFrom:
            secretKeyRef: {name: {{ quote . }}, key: key}
      {{- end }}
      command:
        - sh
        - -ec
        - |
          host=${{ include "rekindle.fullname" . | upper | replace "-" "_" }}_SERVICE_HOST
          case $host in *:*) host="[$host]" ;; esac
          url={{ include "rekindle.scheme" . }}://$host:{{ int .Values.service.port }}
          # The certificate need not name the Service's address.
          fetch() { wget -q -O - --no-check-certificate "$@"; }
          fetch "$url/readyz"
          {{- if not (include "rekindle.open" .) }}
          echo "A request without a key must be refused:"
          fetch "$url/v1/models" 2>&1 | grep 401
          {{- end }}
          {{- if not .Values.apiKeys.existingSecret }}
          key=${API_KEYS%%[[:space:]]*}
          for body in "$@"; do
            fetch --header "Authorization: Bearer ${key:-none}" --header 'Content-Type: application/json' \
              --post-data "$body" "$url/v1/completions"
          done
          {{- end }}
        - test
        {{- range $name, $spec := .Values.pools }}
        {{- if $spec }}
        - {{ include "rekindle.arg" (dict "model" ($spec.servedModelNames | default (list $name) | first) "prompt" "Hello" "max_tokens" 1 | toJson) }}
        {{- end }}
        {{- end }}
