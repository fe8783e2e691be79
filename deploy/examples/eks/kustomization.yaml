# For Amazon EKS on Amazon Linux 2023, where a pool is a managed node group.
# With Karpenter, use the label karpenter.sh/nodepool.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- ../../kubernetes
components:
- ../../components/no-scheduler
images:
- name: localhost/coppice
  newName: registry.example.com/coppice
patches:
- target: {kind: Deployment, name: coppice}
  patch: |
    - {op: add, path: /spec/template/spec/containers/0/args/-, value: --pool-label=eks.amazonaws.com/nodegroup}
    - {op: add, path: /spec/template/spec/containers/0/args/-, value: --kubelet-config-file=/etc/kubernetes/kubelet/config.json}
