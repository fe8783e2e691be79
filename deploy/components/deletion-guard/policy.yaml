# The garbage collector deletes a deleted resource's MachineConfigs all at once, whatever spec.rollout says.
# The policy is evaluated against each MachineConfig, since neither the CRD nor a cut status tells which there are.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: coppice-deletion-guard
spec:
  # With Fail, a cluster that has no MachineConfig kind could delete no CRD at all.
  failurePolicy: Ignore
  paramKind: {apiVersion: machineconfiguration.openshift.io/v1, kind: MachineConfig}
  matchConstraints:
    resourceRules:
    - apiGroups: [nodetopology.openshift.io]
      apiVersions: ["*"]
      resources: [numaresourcesoperators]
      operations: [DELETE]
    - apiGroups: [apiextensions.k8s.io]
      apiVersions: ["*"]
      resources: [customresourcedefinitions]
      operations: [DELETE]
  matchConditions:
  # A delete of a whole collection has no name, so resourceNames would let it through.
  - name: is-ours
    expression: oldObject.metadata.name in ['numaresourcesoperator', 'numaresourcesoperators.nodetopology.openshift.io']
  - name: is-not-allowed
    expression: oldObject.metadata.?annotations[?'coppice.dev/allow-reboots-on-delete'].orValue('') != 'true'
  # An orphaning delete of the CRD still deletes its resources in the usual way.
  - name: cascades
    expression: >-
      request.resource.resource == 'customresourcedefinitions' ||
      !has(request.options.propagationPolicy) || request.options.propagationPolicy != 'Orphan'
  validations:
  - expression: >-
      !params.metadata.?ownerReferences.orValue([]).exists(owner,
      owner.kind == 'NUMAResourcesOperator' && owner.apiVersion.startsWith('nodetopology.openshift.io/'))
    reason: Forbidden
    messageExpression: >-
      'this would delete MachineConfig ' + params.metadata.name + ' and reboot its pools at once, whatever spec.rollout
      says. Remove the node groups first, or annotate what you delete with coppice.dev/allow-reboots-on-delete=true'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: coppice-deletion-guard
spec:
  policyName: coppice-deletion-guard
  validationActions: [Deny]
  paramRef:
    selector: {}
    parameterNotFoundAction: Allow
