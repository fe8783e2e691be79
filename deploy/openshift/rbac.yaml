apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: coppice-machines
rules:
- apiGroups: [machineconfiguration.openshift.io]
  resources: [machineconfigpools]
  verbs: [get, list, watch]
- apiGroups: [machineconfiguration.openshift.io]
  resources: [containerruntimeconfigs, kubeletconfigs]
  verbs: [list, watch]
- apiGroups: [machineconfiguration.openshift.io]
  resources: [machineconfigs]
  verbs: [get, list, watch, create, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: coppice-machines
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: coppice-machines}
subjects:
- {kind: ServiceAccount, name: coppice, namespace: numaresources}
