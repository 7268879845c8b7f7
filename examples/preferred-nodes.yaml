# The heavier preference wins, and a PreferNoSchedule taint keeps the second pod off old hardware even though
# that node is the emptiest.
apiVersion: v1
kind: Pod
metadata:
  name: likes-ssd
spec:
  schedulerName: kube-berth
  affinity:
    nodeAffinity:
      preferredDuringSchedulingIgnoredDuringExecution:
        - weight: 80
          preference:
            matchExpressions:
              - {key: disk, operator: In, values: [ssd]}
        - weight: 20
          preference:
            matchExpressions:
              - {key: topology.kubernetes.io/zone, operator: In, values: [zone-b]}
  containers:
    - name: likes-ssd
      image: nginx:1.27-alpine
      resources:
        requests: {cpu: 100m, memory: 64Mi}
---
apiVersion: v1
kind: Pod
metadata:
  name: avoids-old-hardware
spec:
  schedulerName: kube-berth
  containers:
    - name: avoids-old-hardware
      image: nginx:1.27-alpine
      resources:
        requests: {cpu: "1", memory: 1Gi}
