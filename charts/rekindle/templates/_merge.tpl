{{/*
Takes (list TARGET PATCH), two maps, and merges PATCH into TARGET. It prints nothing. The rules must
stay the same as those for a pool's podTemplate, in controller/operator/template_merge.cc.
*/}}
{{- define "rekindle.merge" -}}
{{- $target := first . }}
{{- $keys := dict "containers" "name" "initContainers" "name" "volumes" "name" "env" "name"
  "imagePullSecrets" "name" "ports" "name" "schedulingGates" "name" "volumeMounts" "mountPath" }}
{{- range $field, $value := last . }}
  {{- $ours := get $target $field }}
  {{- if kindIs "invalid" $value }}
    {{- $_ := unset $target $field }}
  {{- else if and (kindIs "map" $value) (kindIs "map" $ours) }}
    {{- include "rekindle.merge" (list $ours $value) }}
  {{- else if and (kindIs "slice" $value) (kindIs "slice" $ours) (hasKey $keys $field) }}
    {{- $key := get $keys $field }}
    {{- range $item := $value }}
      {{- $same := dict }}
      {{- range $ours }}{{ if eq (get . $key) (get $item $key) }}{{ $same = . }}{{ end }}{{ end }}
      {{- if not $same }}
        {{- $ours = append $ours $item }}
      {{- else }}
        {{- /* A volume or a variable has one source, so two cannot be merged. */}}
        {{- if has $field (list "volumes" "env") }}
          {{- range keys $same }}{{ $_ := unset $same . }}{{ end }}
        {{- end }}
        {{- include "rekindle.merge" (list $same $item) }}
      {{- end }}
    {{- end }}
    {{- $_ := set $target $field $ours }}
  {{- else }}
    {{- $_ := set $target $field $value }}
  {{- end }}
{{- end }}
{{- end }}
