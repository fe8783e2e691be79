# Refuses to delete the NUMAResourcesOperator or its CRD while that would reboot a pool. For OpenShift 4.17 and later.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
- policy.yaml
