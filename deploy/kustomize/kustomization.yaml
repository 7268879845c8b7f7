# kube-berth.yaml is the Helm chart with its default values. A test keeps the two equal; to refresh it:
#   helm template kube-berth deploy/helm/kube-berth --namespace kube-system >deploy/kustomize/kube-berth.yaml
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - kube-berth.yaml
images:
  - name: kube-berth
    newName: kube-berth
