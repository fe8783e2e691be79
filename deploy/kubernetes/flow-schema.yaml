# Gives the requests for the Lease the priority level that the control plane's own elections have. They would otherwise
# queue with the operator's other requests, and a busy API server would cost it the Lease.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: coppice-leader-election
spec:
  priorityLevelConfiguration: {name: leader-election}
  matchingPrecedence: 250
  distinguisherMethod: {type: ByUser}
  rules:
  - subjects:
    - kind: ServiceAccount
      serviceAccount: {name: coppice, namespace: numaresources}
    resourceRules:
    - apiGroups: [coordination.k8s.io]
      resources: [leases]
      verbs: [get, create, update, patch]
      namespaces: ["*"]
