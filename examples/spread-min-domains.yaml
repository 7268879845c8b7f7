# With fewer zones than minDomains, each takes only one replica. The fourth stays Pending until there is a
# fourth zone.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: quorum
spec:
  replicas: 4
  selector:
    matchLabels: {app: quorum}
  template:
    metadata:
      labels: {app: quorum}
    spec:
      schedulerName: kube-berth
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: DoNotSchedule
          minDomains: 4
          labelSelector:
            matchLabels: {app: quorum}
      containers:
        - name: quorum
          image: nginx:1.27-alpine
          resources:
            requests: {cpu: 100m, memory: 64Mi}
