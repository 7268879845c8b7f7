# Monitoring pinned to the control plane.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: monitoring
spec:
  replicas: 1
  selector:
    matchLabels: {app: monitoring}
  template:
    metadata:
      labels: {app: monitoring}
    spec:
      schedulerName: kube-berth
      nodeSelector: {node-role.kubernetes.io/control-plane: ""}
      tolerations:
        - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
      containers:
        - name: monitoring
          image: prom/prometheus:v3.1.0
          resources:
            requests: {cpu: 100m, memory: 64Mi}
