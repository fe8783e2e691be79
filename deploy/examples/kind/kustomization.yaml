# For a kind cluster made from cluster.yaml, whose nodes have the default pool label.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- ../../kubernetes
