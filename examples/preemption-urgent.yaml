# Needs the PriorityClass in preemption.yaml.
apiVersion: v1
kind: Pod
metadata:
  name: checkout
spec:
  schedulerName: kube-berth
  priorityClassName: urgent
  containers:
    - name: checkout
      image: nginx:1.27-alpine
      resources:
        requests: {cpu: "2", memory: 1Gi}
