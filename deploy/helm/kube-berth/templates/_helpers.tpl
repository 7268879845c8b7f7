{{- /* A map of labels, with every value a string: `--set` gives numbers and booleans, which labels cannot be. */}}
{{- define "kube-berth.labels" }}
{{- range $key, $value := . }}
    {{ quote $key }}: {{ quote $value }}
{{- end }}
{{- end }}

{{/* The body of the configuration file: the value `config`, and the profiles that the value `gangs` calls for. */}}
{{- define "kube-berth.config" -}}
{{- $config := deepCopy (.Values.config | default dict) -}}
{{- $gangs := .Values.gangs | default dict -}}
{{- if or $gangs.answerTo $gangs.topologyLevels -}}
  {{- if $config.profiles -}}
    {{- fail "gangs.answerTo and gangs.topologyLevels write the profiles, so config.profiles cannot be set as well" -}}
  {{- end -}}
  {{- $profiles := list -}}
  {{- range prepend ($gangs.answerTo | default list) .Values.schedulerName | uniq -}}
    {{- $args := dict "topologyLevels" ($gangs.topologyLevels | default list) -}}
    {{- $profiles = append $profiles (dict "schedulerName" . "pluginConfig" (list (dict "name" "Coscheduling" "args" $args))) -}}
  {{- end -}}
  {{- $_ := set $config "profiles" $profiles -}}
{{- end -}}
{{- toYaml $config -}}
{{- end }}
