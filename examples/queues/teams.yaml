# Three teams that share 24 GPUs.
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata:
  name: vision
spec:
  deserved: {nvidia.com/gpu: 12}
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata:
  name: speech
spec:
  deserved: {nvidia.com/gpu: 8}
  guarantee:
    resource: {nvidia.com/gpu: 2}
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata:
  name: students
spec:
  deserved: {nvidia.com/gpu: 4}
  capability: {nvidia.com/gpu: 10}
