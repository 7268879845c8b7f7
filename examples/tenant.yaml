# Nodes dedicated to a tenant. A node with several taints takes only pods that tolerate them all.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: acme-web
spec:
  replicas: 2
  selector:
    matchLabels: {app: acme-web}
  template:
    metadata:
      labels: {app: acme-web}
    spec:
      schedulerName: kube-berth
      nodeSelector: {tenant: acme}
      tolerations:
        - {key: tenant, value: acme, effect: NoSchedule}
      containers:
        - name: acme-web
          image: nginx:1.27-alpine
          resources:
            requests: {cpu: 100m, memory: 64Mi}
---
apiVersion: v1
kind: Pod
metadata:
  name: acme-payments
spec:
  schedulerName: kube-berth
  nodeSelector: {compliance: pci}
  tolerations:
    - {key: tenant, value: acme, effect: NoSchedule}
    - {key: compliance, value: pci, effect: NoExecute}
  containers:
    - name: acme-payments
      image: nginx:1.27-alpine
      resources:
        requests: {cpu: 100m, memory: 64Mi}
