apiVersion: v2
name: coppice
description: A NUMA resources operator for Kubernetes and OpenShift
type: application
version: 0.2.0
appVersion: 0.2.0
keywords: [numa, topology, scheduler, operator]
annotations:
  artifacthub.io/license: Apache-2.0
