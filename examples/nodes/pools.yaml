# Nodes with a purpose: spot capacity, a tenant, old hardware and the control plane.
apiVersion: v1
kind: Node
metadata:
  name: spot-a
  labels:
    kubernetes.io/hostname: spot-a
    topology.kubernetes.io/zone: zone-a
    pool: spot
spec:
  taints:
    - {key: lifecycle, value: spot, effect: NoSchedule}
status:
  allocatable: {cpu: "4", memory: 16Gi, pods: "110"}
---
apiVersion: v1
kind: Node
metadata:
  name: spot-b
  labels:
    kubernetes.io/hostname: spot-b
    topology.kubernetes.io/zone: zone-b
    pool: spot
spec:
  taints:
    - {key: lifecycle, value: spot, effect: NoSchedule}
status:
  allocatable: {cpu: "4", memory: 16Gi, pods: "110"}
---
apiVersion: v1
kind: Node
metadata:
  name: acme-a
  labels:
    kubernetes.io/hostname: acme-a
    topology.kubernetes.io/zone: zone-a
    tenant: acme
spec:
  taints:
    - {key: tenant, value: acme, effect: NoSchedule}
status:
  allocatable: {cpu: "4", memory: 16Gi, pods: "110"}
---
apiVersion: v1
kind: Node
metadata:
  name: acme-secure
  labels:
    kubernetes.io/hostname: acme-secure
    topology.kubernetes.io/zone: zone-b
    tenant: acme
    compliance: pci
spec:
  taints:
    - {key: tenant, value: acme, effect: NoSchedule}
    - {key: compliance, value: pci, effect: NoExecute}
status:
  allocatable: {cpu: "4", memory: 16Gi, pods: "110"}
---
apiVersion: v1
kind: Node
metadata:
  name: legacy-c
  labels:
    kubernetes.io/hostname: legacy-c
    topology.kubernetes.io/zone: zone-c
    pool: general
    disk: hdd
spec:
  taints:
    - {key: hardware, value: old, effect: PreferNoSchedule}
status:
  allocatable: {cpu: "16", memory: 64Gi, pods: "110"}
---
apiVersion: v1
kind: Node
metadata:
  name: control-plane
  labels:
    kubernetes.io/hostname: control-plane
    topology.kubernetes.io/zone: zone-a
    node-role.kubernetes.io/control-plane: ""
spec:
  taints:
    - {key: node-role.kubernetes.io/control-plane, effect: NoSchedule}
status:
  allocatable: {cpu: "4", memory: 16Gi, pods: "110"}
