apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: coppice-openshift
rules:
# Telling OpenShift from HyperShift.
- apiGroups: [config.openshift.io]
  resources: [infrastructures]
  resourceNames: [cluster]
  verbs: [get]
# Following its version and its TLS profile.
- apiGroups: [config.openshift.io]
  resources: [clusteroperators]
  resourceNames: [machine-config, openshift-apiserver]
  verbs: [get, list, watch]
- apiGroups: [config.openshift.io]
  resources: [apiservers]
  resourceNames: [cluster]
  verbs: [list, watch]
- apiGroups: [security.openshift.io]
  resources: [securitycontextconstraints]
  verbs: [create]
- apiGroups: [security.openshift.io]
  resources: [securitycontextconstraints]
  resourceNames: [resource-topology-exporter, resource-topology-exporter-v2]
  verbs: [get, list, watch, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: coppice-openshift
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: coppice-openshift}
subjects:
- {kind: ServiceAccount, name: coppice, namespace: numaresources}
