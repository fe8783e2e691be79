# Generated from the types: COPPICE_UPDATE_CRDS=1 cargo test --test scenarios the_deployed_crds
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: numaresourcesschedulers.nodetopology.openshift.io
spec:
  group: nodetopology.openshift.io
  names:
    kind: NUMAResourcesScheduler
    listKind: NUMAResourcesSchedulerList
    plural: numaresourcesschedulers
    shortNames:
    - numaressched
    singular: numaresourcesscheduler
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Available")].status
      name: Available
      type: string
    - jsonPath: .status.conditions[?(@.type=="Progressing")].status
      name: Progressing
      type: string
    - jsonPath: .status.conditions[?(@.type=="Degraded")].status
      name: Degraded
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.status=="True")].message
      name: Message
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: Runs a scheduler that knows the nodes' NUMA zones.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: How the NUMA-aware scheduler runs.
            properties:
              cacheResyncDebug:
                description: "Whether it writes the state of its cache to /run/pfpstatus. Default: DumpJSONFile."
                enum:
                - Disabled
                - DumpJSONFile
                type: string
              cacheResyncDetection:
                description: "Which pods of other schedulers make it resync: those with exclusive resources, or all. Default: Relaxed."
                enum:
                - Relaxed
                - Aggressive
                type: string
              cacheResyncPeriod:
                description: "The time between resyncs of its cache, rounded to whole seconds. 0 turns the cache off. Default: 5s."
                pattern: ^\+?(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|μs|ms|s|m|h))+)$
                type: string
              imageSpec:
                description: >-
                  The scheduler's image, named by a trusted digest unless the operator runs with
                  SCHEDULER_IMAGE_VALIDATION=false.
                type: string
              logLevel:
                default: Normal
                description: How much the scheduler logs.
                enum:
                - ""
                - Normal
                - Debug
                - Trace
                - TraceAll
                type: string
              preemptionMode:
                description: "Whether it takes NUMA zones into account when it preempts. Default: Disabled."
                enum:
                - Disabled
                - Enabled
                type: string
              replicas:
                description: "How many pods, at most one for each control-plane node. Default: 3 if there are that many nodes, else 1."
                format: int32
                type: integer
              schedulerInformer:
                description: "Whether its cache has a watch on pods of its own. Default: Shared where kubelets leave out finished pods."
                enum:
                - Shared
                - Dedicated
                type: string
              schedulerName:
                description: "What pods put in spec.schedulerName to use it. Default: topo-aware-scheduler."
                type: string
              scoringStrategy:
                description: How it ranks the nodes that fit.
                properties:
                  resources:
                    description: How much each resource counts.
                    items:
                      description: One resource's share in a node's score.
                      properties:
                        name:
                          description: The resource, such as cpu.
                          type: string
                        weight:
                          description: Its weight.
                          format: int64
                          type: integer
                      required:
                      - name
                      type: object
                    type: array
                  type:
                    description: "Which nodes come first. Default: LeastAllocated."
                    enum:
                    - LeastAllocated
                    - MostAllocated
                    - BalancedAllocation
                    type: string
                type: object
            required:
            - imageSpec
            type: object
          status:
            default:
              observedGeneration: -1
            description: What the operator has achieved.
            properties:
              cacheResyncPeriod:
                description: The time between resyncs of its cache.
                type: string
              conditions:
                description: >-
                  Available, Upgradeable, Progressing, Degraded, DedicatedInformerActive and
                  Ready.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              deployment:
                description: The scheduler's Deployment.
                properties:
                  name:
                    description: Its name.
                    type: string
                  namespace:
                    description: Its namespace.
                    type: string
                type: object
              observedGeneration:
                description: The generation of the resource that this status is about.
                format: int64
                type: integer
              relatedObjects:
                description: Objects to collect when troubleshooting.
                items:
                  description: An object, or with an empty name a whole kind.
                  properties:
                    group:
                      description: Its API group.
                      type: string
                    name:
                      description: Its name.
                      type: string
                    namespace:
                      description: Its namespace.
                      type: string
                    resource:
                      description: The plural of its kind.
                      type: string
                  required:
                  - group
                  - name
                  - resource
                  type: object
                type: array
              schedulerName:
                description: What pods put in spec.schedulerName to use it.
                type: string
            type: object
        type: object
        x-kubernetes-validations:
        - message: "metadata.name must be 'numaresourcesscheduler': a cluster has only one NUMAResourcesScheduler"
          rule: has(self.status) || self.metadata.name == 'numaresourcesscheduler'
    served: true
    storage: true
    subresources:
      status: {}
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Available")].status
      name: Available
      type: string
    - jsonPath: .status.conditions[?(@.type=="Progressing")].status
      name: Progressing
      type: string
    - jsonPath: .status.conditions[?(@.type=="Degraded")].status
      name: Degraded
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.status=="True")].message
      name: Message
      priority: 1
      type: string
    deprecated: true
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Runs a scheduler that knows the nodes' NUMA zones.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: How the NUMA-aware scheduler runs.
            properties:
              cacheResyncDebug:
                description: "Whether it writes the state of its cache to /run/pfpstatus. Default: DumpJSONFile."
                enum:
                - Disabled
                - DumpJSONFile
                type: string
              cacheResyncDetection:
                description: "Which pods of other schedulers make it resync: those with exclusive resources, or all. Default: Relaxed."
                enum:
                - Relaxed
                - Aggressive
                type: string
              cacheResyncPeriod:
                description: "The time between resyncs of its cache, rounded to whole seconds. 0 turns the cache off. Default: 5s."
                pattern: ^\+?(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|μs|ms|s|m|h))+)$
                type: string
              imageSpec:
                description: >-
                  The scheduler's image, named by a trusted digest unless the operator runs with
                  SCHEDULER_IMAGE_VALIDATION=false.
                type: string
              logLevel:
                default: Normal
                description: How much the scheduler logs.
                enum:
                - ""
                - Normal
                - Debug
                - Trace
                - TraceAll
                type: string
              preemptionMode:
                description: "Whether it takes NUMA zones into account when it preempts. Default: Disabled."
                enum:
                - Disabled
                - Enabled
                type: string
              replicas:
                description: "How many pods, at most one for each control-plane node. Default: 3 if there are that many nodes, else 1."
                format: int32
                type: integer
              schedulerInformer:
                description: "Whether its cache has a watch on pods of its own. Default: Shared where kubelets leave out finished pods."
                enum:
                - Shared
                - Dedicated
                type: string
              schedulerName:
                description: "What pods put in spec.schedulerName to use it. Default: topo-aware-scheduler."
                type: string
              scoringStrategy:
                description: How it ranks the nodes that fit.
                properties:
                  resources:
                    description: How much each resource counts.
                    items:
                      description: One resource's share in a node's score.
                      properties:
                        name:
                          description: The resource, such as cpu.
                          type: string
                        weight:
                          description: Its weight.
                          format: int64
                          type: integer
                      required:
                      - name
                      type: object
                    type: array
                  type:
                    description: "Which nodes come first. Default: LeastAllocated."
                    enum:
                    - LeastAllocated
                    - MostAllocated
                    - BalancedAllocation
                    type: string
                type: object
            required:
            - imageSpec
            type: object
          status:
            default:
              observedGeneration: -1
            description: What the operator has achieved.
            properties:
              cacheResyncPeriod:
                description: The time between resyncs of its cache.
                type: string
              conditions:
                description: >-
                  Available, Upgradeable, Progressing, Degraded, DedicatedInformerActive and
                  Ready.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              deployment:
                description: The scheduler's Deployment.
                properties:
                  name:
                    description: Its name.
                    type: string
                  namespace:
                    description: Its namespace.
                    type: string
                type: object
              observedGeneration:
                description: The generation of the resource that this status is about.
                format: int64
                type: integer
              relatedObjects:
                description: Objects to collect when troubleshooting.
                items:
                  description: An object, or with an empty name a whole kind.
                  properties:
                    group:
                      description: Its API group.
                      type: string
                    name:
                      description: Its name.
                      type: string
                    namespace:
                      description: Its namespace.
                      type: string
                    resource:
                      description: The plural of its kind.
                      type: string
                  required:
                  - group
                  - name
                  - resource
                  type: object
                type: array
              schedulerName:
                description: What pods put in spec.schedulerName to use it.
                type: string
            type: object
        type: object
    served: true
    storage: false
    subresources:
      status: {}
