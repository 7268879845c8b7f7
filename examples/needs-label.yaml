# Pending until a node has the label: kubectl label node node-b accelerator=fpga
apiVersion: v1
kind: Pod
metadata:
  name: needs-fpga
spec:
  schedulerName: kube-berth
  nodeSelector: {accelerator: fpga}
  containers:
    - name: needs-fpga
      image: nginx:1.27-alpine
      resources:
        requests: {cpu: 100m, memory: 64Mi}
