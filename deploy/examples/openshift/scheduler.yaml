apiVersion: nodetopology.openshift.io/v1
kind: NUMAResourcesScheduler
metadata:
  name: numaresourcesscheduler
spec:
  # Only a trusted digest is accepted. SCHEDULER_IMAGE_DIGESTS in the operator's environment adds more.
  imageSpec: registry.redhat.io/openshift4/noderesourcetopology-scheduler-rhel9@sha256:55d3fe347f35c257b6f828ec0da1aeef057f723bbcec1576d4d0f9018fb74fe7
