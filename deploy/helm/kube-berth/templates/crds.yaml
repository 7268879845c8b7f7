{{- range $form, $isWanted := (.Values.gangs | default dict).installCRDs }}
{{- if $isWanted }}
---
{{ $.Files.Get (printf "files/crds/%s.yaml" $form) | required (printf "gangs.installCRDs has no %s" $form) }}
{{- end }}
{{- end }}
