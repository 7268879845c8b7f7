# Two jobs of three workers that must share a rack, on nodes with room for five. One starts whole, and the other
# holds nothing.
apiVersion: v1
kind: Node
metadata:
  name: rack1-a
  labels: {kubernetes.io/hostname: rack1-a, example.com/rack: "1"}
spec:
  taints: [{key: training, effect: NoSchedule}]
status:
  allocatable: {cpu: "8", memory: 32Gi, pods: "10", example.com/gpu: "8"}
---
apiVersion: v1
kind: Node
metadata:
  name: rack1-b
  labels: {kubernetes.io/hostname: rack1-b, example.com/rack: "1"}
spec:
  taints: [{key: training, effect: NoSchedule}]
status:
  allocatable: {cpu: "8", memory: 32Gi, pods: "10", example.com/gpu: "8"}
---
apiVersion: v1
kind: Node
metadata:
  name: rack1-c
  labels: {kubernetes.io/hostname: rack1-c, example.com/rack: "1"}
spec:
  taints: [{key: training, effect: NoSchedule}]
status:
  allocatable: {cpu: "8", memory: 32Gi, pods: "10", example.com/gpu: "8"}
---
apiVersion: v1
kind: Node
metadata:
  name: rack2-a
  labels: {kubernetes.io/hostname: rack2-a, example.com/rack: "2"}
spec:
  taints: [{key: training, effect: NoSchedule}]
status:
  allocatable: {cpu: "8", memory: 32Gi, pods: "10", example.com/gpu: "8"}
---
apiVersion: v1
kind: Node
metadata:
  name: rack2-b
  labels: {kubernetes.io/hostname: rack2-b, example.com/rack: "2"}
spec:
  taints: [{key: training, effect: NoSchedule}]
status:
  allocatable: {cpu: "8", memory: 32Gi, pods: "10", example.com/gpu: "8"}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  parallelism: 3
  completions: 3
  template:
    metadata:
      labels:
        pod-group.scheduling.sigs.k8s.io/name: train
        pod-group.scheduling.sigs.k8s.io/min-available: "3"
      annotations:
        kueue.x-k8s.io/podset-required-topology: example.com/rack
    spec:
      schedulerName: kube-berth
      restartPolicy: Never
      tolerations: [{key: training}]
      containers:
        - name: worker
          image: busybox:1.37
          command: [sleep, "600"]
          resources:
            limits: {example.com/gpu: 8}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: tune
spec:
  parallelism: 3
  completions: 3
  template:
    metadata:
      labels:
        pod-group.scheduling.sigs.k8s.io/name: tune
        pod-group.scheduling.sigs.k8s.io/min-available: "3"
      annotations:
        kueue.x-k8s.io/podset-required-topology: example.com/rack
    spec:
      schedulerName: kube-berth
      restartPolicy: Never
      tolerations: [{key: training}]
      containers:
        - name: worker
          image: busybox:1.37
          command: [sleep, "600"]
          resources:
            limits: {example.com/gpu: 8}
