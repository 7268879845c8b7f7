# No two replicas may share a node, so on three nodes two stay Pending until nodes are added.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: solo
spec:
  replicas: 5
  selector:
    matchLabels: {app: solo}
  template:
    metadata:
      labels: {app: solo}
    spec:
      schedulerName: kube-berth
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {app: solo}
      containers:
        - name: solo
          image: nginx:1.27-alpine
          resources:
            requests: {cpu: 100m, memory: 64Mi}
