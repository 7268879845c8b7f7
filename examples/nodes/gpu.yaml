# Three nodes kept for pods that need a GPU.
apiVersion: v1
kind: Node
metadata:
  name: gpu-a
  labels:
    kubernetes.io/hostname: gpu-a
    topology.kubernetes.io/zone: zone-a
    pool: gpu
spec:
  taints:
    - {key: nvidia.com/gpu, value: present, effect: NoSchedule}
status:
  allocatable: {cpu: "16", memory: 64Gi, pods: "110", nvidia.com/gpu: "1"}
---
apiVersion: v1
kind: Node
metadata:
  name: gpu-b
  labels:
    kubernetes.io/hostname: gpu-b
    topology.kubernetes.io/zone: zone-b
    pool: gpu
spec:
  taints:
    - {key: nvidia.com/gpu, value: present, effect: NoSchedule}
status:
  allocatable: {cpu: "16", memory: 64Gi, pods: "110", nvidia.com/gpu: "1"}
---
apiVersion: v1
kind: Node
metadata:
  name: gpu-c
  labels:
    kubernetes.io/hostname: gpu-c
    topology.kubernetes.io/zone: zone-c
    pool: gpu
spec:
  taints:
    - {key: nvidia.com/gpu, value: present, effect: NoSchedule}
status:
  allocatable: {cpu: "16", memory: 64Gi, pods: "110", nvidia.com/gpu: "1"}
