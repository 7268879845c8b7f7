# The reports fill the general nodes. Apply preemption-urgent.yaml next, and one of them makes way.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: urgent
value: 1000
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: reports
spec:
  replicas: 3
  selector:
    matchLabels: {app: reports}
  template:
    metadata:
      labels: {app: reports}
    spec:
      schedulerName: kube-berth
      containers:
        - name: reports
          image: busybox:1.37
          command: [sleep, infinity]
          resources:
            requests: {cpu: "3", memory: 1Gi}
