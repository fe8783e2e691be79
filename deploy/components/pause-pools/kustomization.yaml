# Lets the operator pause and resume MachineConfigPools, as spec.rollout.governs: AllChanges needs.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
- rbac.yaml
