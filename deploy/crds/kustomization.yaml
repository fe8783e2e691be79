# The CRDs are in no base, so that uninstalling the operator keeps them. Deleting a CRD deletes its resource, and
# without spec.rollout the resource's MachineConfigs, which reboots their pools.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
labels:
- pairs:
    app.kubernetes.io/name: coppice
commonAnnotations:
  argocd.argoproj.io/sync-options: Prune=false,Delete=false
  kustomize.toolkit.fluxcd.io/prune: disabled
resources:
- numaresourcesoperators.yaml
- numaresourcesschedulers.yaml
