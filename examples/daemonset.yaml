# An agent that tolerates every taint, and so runs on every node.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: node-agent
spec:
  selector:
    matchLabels: {app: node-agent}
  template:
    metadata:
      labels: {app: node-agent}
    spec:
      schedulerName: kube-berth
      tolerations:
        - {operator: Exists}
      containers:
        - name: node-agent
          image: prom/node-exporter:v1.8.2
          resources:
            requests: {cpu: 10m, memory: 32Mi}
