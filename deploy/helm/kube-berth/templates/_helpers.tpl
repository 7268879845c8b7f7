{{- /* A map of labels, with every value a string: `--set` gives numbers and booleans, which labels cannot be. */}}
{{- define "kube-berth.labels" }}
{{- range $key, $value := . }}
    {{ quote $key }}: {{ quote $value }}
{{- end }}
{{- end }}
