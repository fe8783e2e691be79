# For OpenShift, with alerts. To take over from the Go operator, the namespace must be the one that it runs in.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: openshift-numaresources
resources:
- ../../openshift
components:
- ../../components/monitoring
images:
- name: localhost/coppice
  newName: registry.example.com/coppice
