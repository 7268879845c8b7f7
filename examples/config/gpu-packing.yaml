# Adds the Fragmentation plugin to the default ones. docs/gpu-packing.md says what it does.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
  - plugins:
      multiPoint:
        enabled: [{name: Fragmentation, weight: 5}]
