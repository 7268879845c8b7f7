# Two of the teams want more than the cluster has, and the third is idle.
apiVersion: batch/v1
kind: Job
metadata:
  name: detect
spec:
  parallelism: 10
  completions: 10
  template:
    metadata:
      annotations: {scheduling.volcano.sh/queue-name: vision}
    spec:
      schedulerName: kube-berth
      restartPolicy: Never
      containers:
        - name: worker
          image: busybox:1.37
          command: [sleep, "600"]
          resources:
            limits: {nvidia.com/gpu: 2}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: homework
spec:
  parallelism: 12
  completions: 12
  template:
    metadata:
      annotations: {scheduling.volcano.sh/queue-name: students}
    spec:
      schedulerName: kube-berth
      restartPolicy: Never
      containers:
        - name: worker
          image: busybox:1.37
          command: [sleep, "600"]
          resources:
            limits: {nvidia.com/gpu: 1}
