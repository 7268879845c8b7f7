image:
  repository: kube-berth
  # Defaults to the chart's appVersion.
  tag: ""
# For a private registry, such as [{name: registry-login}].
imagePullSecrets: []
replicas: 2
# Runs `kube-berth shadow` in place of the scheduler: one replica that only reads, and judges the cluster's own scheduler.
shadow:
  enabled: false
# What pods put in spec.schedulerName. It also names the lease.
schedulerName: kube-berth
# The body of a KubeSchedulerConfiguration. If it has profiles, one must be named schedulerName.
config: {}
gangs:
  # Further scheduler names, for operators that force one: [volcano, scheduler-plugins-scheduler].
  answerTo: []
  # The keys of the node labels that describe the network, widest first.
  topologyLevels: []
  # Minimal CRDs, for a cluster that has neither project installed. Uninstalling keeps them.
  installCRDs:
    coscheduling: false
    volcano: false
    # Volcano's Queue.
    queues: false
# The arguments of the plugin Queues: useDefaultQueue, minRuntime, holdAfter and holdTimeout.
queues: {}
extraArgs: []
# The container's environment, as in a pod's spec. Behind a proxy, set HTTPS_PROXY and NO_PROXY here.
env: []
priorityClassName: system-cluster-critical
# Set this to null where the cluster chooses the user, as OpenShift does.
runAsUser: 65532
resources:
  requests: {cpu: 50m, memory: 128Mi}
nodeSelector: {}
tolerations:
  - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
# Service accounts that may read the metrics, each with a name and a namespace.
scrapers: []
# This needs the Prometheus Operator's custom resources.
serviceMonitor:
  enabled: false
  # For a Prometheus that selects by label. kube-prometheus-stack looks for {release: ITS-RELEASE-NAME}.
  labels: {}
  # By default the scraper sends its own token, which it reads from a file. OpenShift and Alloy ignore a
  # ServiceMonitor that names a file, so there set one of the next two.
  # Creates a service account that may only read metrics, and has the scraper send that account's token.
  createToken: false
  # Or names a token in a Secret of your own, in the release's namespace: {credentials: {name: NAME, key: token}}.
  authorization: {}
  # Replaces the default, which is not to verify the self-signed certificate.
  tlsConfig: {}
# The alerts in files/alerts.yaml. This also needs the Prometheus Operator's custom resources.
prometheusRule:
  enabled: false
  labels: {}
# A ConfigMap that Grafana's sidecar picks up.
dashboard:
  enabled: false
  # Added to grafana_dashboard: "1", for a sidecar that looks for another label.
  labels: {}
