{{- $name := .Release.Name -}}
{{- if and (.Values.shadow | default dict).enabled (or .Values.prometheusRule.enabled .Values.dashboard.enabled) }}
{{- fail "prometheusRule and dashboard are about the scheduler, which does not run with shadow.enabled" }}
{{- end }}
{{- if .Values.serviceMonitor.enabled }}
{{- $authorization := .Values.serviceMonitor.authorization }}
{{- if .Values.serviceMonitor.createToken }}
{{- if $authorization }}
{{- fail "set either serviceMonitor.createToken or serviceMonitor.authorization, not both" }}
{{- end }}
{{- $authorization = dict "credentials" (dict "name" (print $name "-scraper") "key" "token") }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}-scraper
  namespace: {{ .Release.Namespace }}
automountServiceAccountToken: false
---
# The controller manager fills in the token.
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}-scraper
  namespace: {{ .Release.Namespace }}
  annotations: {kubernetes.io/service-account.name: {{ $name }}-scraper}
type: kubernetes.io/service-account-token
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}-scraper-token
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}-scraper}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}-scraper, namespace: {{ .Release.Namespace }}}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  {{- with .Values.serviceMonitor.labels }}
  labels: {{- include "kube-berth.labels" . }}
  {{- end }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: {{ $name }}}
  endpoints:
    - port: https
      scheme: https
      {{- if $authorization }}
      authorization: {{- toYaml $authorization | nindent 8 }}
      {{- else }}
      bearerTokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
      {{- end }}
      {{- with .Values.serviceMonitor.tlsConfig }}
      tlsConfig: {{- toYaml . | nindent 8 }}
      {{- else }}
      # The certificate is self-signed unless extraArgs gives one.
      tlsConfig: {insecureSkipVerify: true}
      {{- end }}
{{- end }}
{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  {{- with .Values.prometheusRule.labels }}
  labels: {{- include "kube-berth.labels" . }}
  {{- end }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-dashboard
  namespace: {{ .Release.Namespace }}
  labels: {{- include "kube-berth.labels" (merge (dict) (.Values.dashboard.labels | default dict) (dict "grafana_dashboard" "1")) }}
data:
  kube-berth.json: | {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
