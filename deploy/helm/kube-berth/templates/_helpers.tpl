{{- /* A map of labels, with every value a string: `--set` gives numbers and booleans, which labels cannot be. */}}
{{- define "kube-berth.labels" }}
{{- range $key, $value := . }}
    {{ quote $key }}: {{ quote $value }}
{{- end }}
{{- end }}

{{/* The body of the configuration file: the value `config`, and the profiles that `gangs` and `queues` call for. */}}
{{- define "kube-berth.config" -}}
{{- $config := deepCopy (.Values.config | default dict) -}}
{{- $gangs := .Values.gangs | default dict -}}
{{- if or $gangs.answerTo $gangs.topologyLevels .Values.queues -}}
  {{- if $config.profiles -}}
    {{- fail "queues, gangs.answerTo and gangs.topologyLevels write the profiles, so config.profiles cannot be set as well" -}}
  {{- end -}}
  {{- $profiles := list -}}
  {{- range prepend ($gangs.answerTo | default list) .Values.schedulerName | uniq -}}
    {{- $args := dict "topologyLevels" ($gangs.topologyLevels | default list) -}}
    {{- $plugins := list (dict "name" "Coscheduling" "args" $args) -}}
    {{- with $.Values.queues -}}
      {{- $plugins = append $plugins (dict "name" "Queues" "args" .) -}}
    {{- end -}}
    {{- $profiles = append $profiles (dict "schedulerName" . "pluginConfig" $plugins) -}}
  {{- end -}}
  {{- $_ := set $config "profiles" $profiles -}}
{{- end -}}
{{- toYaml $config -}}
{{- end }}
