apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: coppice-pause-pools
rules:
- apiGroups: [machineconfiguration.openshift.io]
  resources: [machineconfigpools]
  verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: coppice-pause-pools
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: coppice-pause-pools}
subjects:
- {kind: ServiceAccount, name: coppice, namespace: numaresources}
