# A pod with no rules. It stays Pending while every node is tainted or cordoned, and binds as soon as one is
# not.
apiVersion: v1
kind: Pod
metadata:
  name: ordinary
spec:
  schedulerName: kube-berth
  containers:
    - name: ordinary
      image: nginx:1.27-alpine
      resources:
        requests: {cpu: 100m, memory: 64Mi}
