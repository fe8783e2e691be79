apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: coppice-mirrors
rules:
# HyperShift mirrors each NodePool's KubeletConfig into openshift-config-managed, and only that namespace is read.
# A Role there would be moved by any overlay that sets a namespace.
- apiGroups: [""]
  resources: [configmaps]
  verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: coppice-mirrors
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: coppice-mirrors}
subjects:
- {kind: ServiceAccount, name: coppice, namespace: numaresources}
