# What the OpenShift and HyperShift bases have in common.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
- rbac.yaml
patches:
- patch: |
    apiVersion: v1
    kind: Namespace
    metadata:
      name: numaresources
      annotations:
        # Lets the pods that ask for it run on the reserved CPUs, under workload partitioning.
        workload.openshift.io/allowed: management
        # A cluster's default node selector would keep the exporters off the other nodes.
        openshift.io/node-selector: ""
- patch: |
    apiVersion: v1
    kind: Service
    metadata:
      name: coppice-metrics
      namespace: numaresources
      annotations:
        service.beta.openshift.io/serving-cert-secret-name: coppice-metrics-cert
- patch: |
    apiVersion: apps/v1
    kind: Deployment
    metadata:
      name: coppice
      namespace: numaresources
    spec:
      template:
        metadata:
          annotations:
            openshift.io/required-scc: restricted-v2
            target.workload.openshift.io/management: '{"effect": "PreferredDuringScheduling"}'
