# Two mistakes for explain to find: the toleration is misspelt, and no ordinary node has six CPUs.
apiVersion: v1
kind: Pod
metadata:
  name: render
spec:
  schedulerName: kube-berth
  tolerations:
    - {key: nvidia.com/gpus, operator: Exists, effect: NoSchedule}
  containers:
    - name: render
      image: busybox:1.37
      command: [sleep, infinity]
      resources:
        requests: {cpu: "6", memory: 1Gi}
