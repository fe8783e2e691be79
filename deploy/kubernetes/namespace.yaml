apiVersion: v1
kind: Namespace
metadata:
  name: numaresources
  labels:
    # For the exporters, which mount host paths. The operator's own pods meet the restricted level.
    pod-security.kubernetes.io/enforce: privileged
