# The replicas would rather not share a node, but all five run.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: sociable
spec:
  replicas: 5
  selector:
    matchLabels: {app: sociable}
  template:
    metadata:
      labels: {app: sociable}
    spec:
      schedulerName: kube-berth
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {app: sociable}
      containers:
        - name: sociable
          image: nginx:1.27-alpine
          resources:
            requests: {cpu: 100m, memory: 64Mi}
