# Batch work that runs only on spot nodes, with a budget so that they are not all drained at once.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: batch
spec:
  replicas: 3
  selector:
    matchLabels: {app: batch}
  template:
    metadata:
      labels: {app: batch}
    spec:
      schedulerName: kube-berth
      tolerations:
        - {key: lifecycle, value: spot, effect: NoSchedule}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: pool, operator: In, values: [spot]}
      containers:
        - name: batch
          image: busybox:1.37
          command: [sleep, infinity]
          resources:
            requests: {cpu: 100m, memory: 64Mi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: batch
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: batch}
