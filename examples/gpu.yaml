# The taint keeps other pods off the GPU nodes, the toleration lets this one on, and the affinity holds it
# there. A GPU is stated only under limits, and the API server copies it to requests.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: trainer
spec:
  replicas: 2
  selector:
    matchLabels: {app: trainer}
  template:
    metadata:
      labels: {app: trainer}
    spec:
      schedulerName: kube-berth
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: pool, operator: In, values: [gpu]}
      containers:
        - name: trainer
          image: nvidia/cuda:12.6.3-base-ubuntu24.04
          command: [sleep, infinity]
          resources:
            limits: {nvidia.com/gpu: 1}
