image:
  repository: kube-berth
  # Defaults to the chart's appVersion.
  tag: ""
replicas: 2
# Also names the lease.
schedulerName: kube-berth
# The body of a KubeSchedulerConfiguration. If it has profiles, one must be named schedulerName.
config: {}
extraArgs: []
priorityClassName: system-cluster-critical
resources:
  requests: {cpu: 50m, memory: 128Mi}
nodeSelector: {}
tolerations:
  - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
# Service accounts that may read the metrics, each with a name and a namespace.
scrapers: []
# These two need the Prometheus Operator.
serviceMonitor:
  enabled: false
prometheusRule:
  enabled: false
# A ConfigMap that Grafana's sidecar picks up.
dashboard:
  enabled: false
