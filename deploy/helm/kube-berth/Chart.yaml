apiVersion: v2
name: kube-berth
description: A drop-in replacement for kube-scheduler that costs almost nothing and explains itself
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.28.0-0"
