# Generated from the types: COPPICE_UPDATE_CRDS=1 cargo test --test scenarios the_deployed_crds
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: numaresourcesoperators.nodetopology.openshift.io
spec:
  group: nodetopology.openshift.io
  names:
    kind: NUMAResourcesOperator
    listKind: NUMAResourcesOperatorList
    plural: numaresourcesoperators
    shortNames:
    - numaresop
    singular: numaresourcesoperator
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
        description: Puts a topology exporter on each group of nodes.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: Which nodes get a topology exporter, and how it runs there.
            properties:
              imageSpec:
                description: >-
                  Deprecated. The exporter's image; refused unless the operator runs with
                  EXPORTER_IMAGE_RESTRICTION=false.
                type: string
              logLevel:
                default: Normal
                description: How much the exporters log.
                enum:
                - ""
                - Normal
                - Debug
                - Trace
                - TraceAll
                type: string
              nodeGroups:
                description: The groups of nodes. Each advances on its own.
                items:
                  description: >-
                    One group of nodes, named by exactly one of poolName and
                    machineConfigPoolSelector.
                  properties:
                    annotations:
                      additionalProperties:
                        type: string
                      description: "At most 8. \"config.node.openshift-kni.io/selinux-policy: custom\" installs an SELinux policy, which reboots the nodes."
                      type: object
                    config:
                      description: How this group's exporters run.
                      properties:
                        infoRefreshMode:
                          description: "What makes the exporter refresh its data. Default: Periodic."
                          enum:
                          - Periodic
                          - Events
                          - PeriodicAndEvents
                          type: string
                        infoRefreshPause:
                          description: "Enabled stops the exporter from publishing. Default: Disabled."
                          enum:
                          - Disabled
                          - Enabled
                          type: string
                        infoRefreshPeriod:
                          description: "The time between refreshes, such as 30s or 1m30s. 0 turns them off. Default: 10s."
                          pattern: ^\+?(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|μs|ms|s|m|h))+)$
                          type: string
                        podsFingerprinting:
                          description: "Which pods the fingerprint of a node covers. Default: EnabledExclusiveResources."
                          enum:
                          - Disabled
                          - Enabled
                          - EnabledExclusiveResources
                          type: string
                        tolerations:
                          description: The exporter pods' tolerations.
                          items:
                            description: >-
                              The pod this Toleration is attached to tolerates any taint that matches the
                              triple <key,value,effect> using the matching operator <operator>.
                            properties:
                              effect:
                                description: >-
                                  Effect indicates the taint effect to match. Empty means match all taint
                                  effects. When specified, allowed values are NoSchedule, PreferNoSchedule and NoExecute.
                                type: string
                              key:
                                description: >-
                                  Key is the taint key that the toleration applies to. Empty means match all
                                  taint keys. If the key is empty, operator must be Exists; this combination means to
                                  match all values and all keys.
                                type: string
                              operator:
                                description: >-
                                  Operator represents a key's relationship to the value. Valid operators are
                                  Exists and Equal. Defaults to Equal. Exists is equivalent to wildcard for value, so
                                  that a pod can tolerate all taints of a particular category.
                                type: string
                              tolerationSeconds:
                                description: >-
                                  TolerationSeconds represents the period of time the toleration (which must be
                                  of effect NoExecute, otherwise this field is ignored) tolerates the taint. By
                                  default, it is not set, which means tolerate the taint forever (do not evict). Zero
                                  and negative values will be treated as 0 (evict immediately) by the system.
                                format: int64
                                type: integer
                              value:
                                description: >-
                                  Value is the taint value the toleration matches to. If the operator is Exists,
                                  the value should be empty, otherwise just a regular string.
                                type: string
                            type: object
                          type: array
                      type: object
                    exporter:
                      description: >-
                        Gives this group's exporters an image or a log level of their own, as for a
                        canary.
                      properties:
                        image:
                          description: >-
                            Their image; refused unless the operator runs with
                            EXPORTER_IMAGE_RESTRICTION=false.
                          type: string
                        logLevel:
                          description: How much they log.
                          enum:
                          - ""
                          - Normal
                          - Debug
                          - Trace
                          - TraceAll
                          type: string
                      type: object
                    machineConfigPoolSelector:
                      description: Selects MachineConfigPools by their labels. OpenShift only.
                      properties:
                        matchExpressions:
                          description: >-
                            matchExpressions is a list of label selector requirements. The requirements are
                            ANDed.
                          items:
                            description: >-
                              A label selector requirement is a selector that contains values, a key, and an
                              operator that relates the key and values.
                            properties:
                              key:
                                description: key is the label key that the selector applies to.
                                type: string
                              operator:
                                description: >-
                                  operator represents a key's relationship to a set of values. Valid operators
                                  are In, NotIn, Exists and DoesNotExist.
                                type: string
                              values:
                                description: >-
                                  values is an array of string values. If the operator is In or NotIn, the values
                                  array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                  array must be empty. This array is replaced during a strategic merge patch.
                                items:
                                  type: string
                                type: array
                            required:
                            - key
                            - operator
                            type: object
                          type: array
                        matchLabels:
                          additionalProperties:
                            type: string
                          description: >-
                            matchLabels is a map of {key,value} pairs. A single {key,value} in the
                            matchLabels map is equivalent to an element of matchExpressions, whose key field is
                            "key", the operator is "In", and the values array contains only "value". The
                            requirements are ANDed.
                          type: object
                      type: object
                    poolName:
                      description: >-
                        A MachineConfigPool on OpenShift, a NodePool on HyperShift, or a value of the
                        pool label on Kubernetes.
                      type: string
                    suspend:
                      description: Stops all writes for this group. The others go on.
                      type: boolean
                  type: object
                type: array
              podExcludes:
                description: Pods that the exporters leave out of their accounts.
                items:
                  description: Pods, by glob patterns.
                  properties:
                    name:
                      description: A pattern for the pod's name.
                      type: string
                    namespace:
                      description: A pattern for the pod's namespace.
                      type: string
                  type: object
                type: array
              rollout:
                description: >-
                  When pools reboot and exporters restart. Without it, both happen as soon as a
                  change calls for them.
                properties:
                  approval:
                    description: "With Manual, each reboot waits for `coppice approve POOL`. Default: Automatic."
                    enum:
                    - Automatic
                    - Manual
                    type: string
                  freezes:
                    description: No reboot's turn starts inside one of these.
                    items:
                      description: A stretch of the calendar.
                      properties:
                        from:
                          description: When it begins, such as 2027-12-20T00:00:00Z.
                          format: date-time
                          maxLength: 40
                          type: string
                        reason:
                          description: What those who wait are told.
                          maxLength: 200
                          type: string
                        until:
                          description: When it ends.
                          format: date-time
                          maxLength: 40
                          type: string
                      required:
                      - from
                      - until
                      type: object
                      x-kubernetes-validations:
                      - message: from must be before until
                        rule: self.from < self.until
                    maxItems: 100
                    type: array
                  governs:
                    description: "With AllChanges, the groups' pools are kept paused, and anyone's change to them waits for its turn. Default: OwnChanges."
                    enum:
                    - OwnChanges
                    - AllChanges
                    type: string
                  maxRebootingPools:
                    description: >-
                      At most this many pools reboot at once. Those that inherit a MachineConfig
                      count, and so do the groups' pools that roll for another reason.
                    format: int32
                    minimum: 1.0
                    type: integer
                  maxUpdatingGroups:
                    description: >-
                      At most this many groups restart their exporters at once. A group whose
                      exporters are not ready counts.
                    format: int32
                    minimum: 1.0
                    type: integer
                  order:
                    description: Pools that go first, in this order. The rest follow by name.
                    items:
                      type: string
                    type: array
                  soak:
                    description: >-
                      After a pool is done and healthy, it keeps its slot for this long, such as 2h.
                      A fault starts the time again.
                    maxLength: 64
                    pattern: ^\+?(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|μs|ms|s|m|h))+)$
                    type: string
                  whilePaused:
                    description: "With Stage, a paused pool's MachineConfig is written, and rides the reboot that follows the pause. Default: Hold."
                    enum:
                    - Hold
                    - Stage
                    type: string
                  windows:
                    description: >-
                      Reboots begin only inside one of these. Under OwnChanges a pool then rolls to
                      its end. Under AllChanges it is paused until the next.
                    items:
                      description: A stretch of the week, by the clock on the wall.
                      properties:
                        days:
                          description: "The days on which it starts, such as Saturday or Sat. Default: every day."
                          items:
                            pattern: >-
                              ^(Mon(day)?|Tue(sday)?|Wed(nesday)?|Thu(rsday)?|Fri(day)?|Sat(urday)?|Sun(day)?)$
                            type: string
                          minItems: 1
                          type: array
                        end:
                          description: >-
                            When it closes, as HH:MM up to 24:00. A time before the start is on the next
                            day.
                          maxLength: 5
                          pattern: ^(([01][0-9]|2[0-3]):[0-5][0-9]|24:00)$
                          type: string
                        start:
                          description: When it opens, as HH:MM.
                          maxLength: 5
                          pattern: ^([01][0-9]|2[0-3]):[0-5][0-9]$
                          type: string
                        timeZone:
                          description: "An IANA time zone, such as Europe/Berlin. Default: UTC."
                          maxLength: 64
                          pattern: ^[A-Za-z][A-Za-z0-9_+/-]*$
                          type: string
                          x-kubernetes-validations:
                          - message: must be an IANA time zone, such as Europe/Berlin
                            rule: self != 'Local' && timestamp('2000-01-01T00:00:00Z').getHours(self) >= 0
                      required:
                      - end
                      - start
                      type: object
                      x-kubernetes-validations:
                      - message: start and end must differ; a whole day is 00:00 to 24:00
                        rule: self.start != self.end
                    maxItems: 100
                    minItems: 1
                    type: array
                type: object
                x-kubernetes-validations:
                - message: soak needs maxRebootingPools
                  rule: "!has(self.soak) || has(self.maxRebootingPools)"
            type: object
          status:
            default:
              observedGeneration: -1
            description: What the operator has achieved.
            properties:
              conditions:
                description: >-
                  Available, Upgradeable, Progressing, Degraded, MachineConfigPoolPaused,
                  NodesCovered and Ready.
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
              daemonsets:
                description: The DaemonSets of the completed node groups.
                items:
                  description: An object in a namespace.
                  properties:
                    name:
                      description: Its name.
                      type: string
                    namespace:
                      description: Its namespace.
                      type: string
                  type: object
                type: array
              exporterImage:
                description: The image that the exporters are given, and why.
                properties:
                  image:
                    description: Its name.
                    type: string
                  source:
                    description: >-
                      ImageSpec, Flag, Recorded (from a flag that is no longer given), Takeover or
                      Default (upstream's).
                    enum:
                    - ImageSpec
                    - Flag
                    - Recorded
                    - Takeover
                    - Default
                    type: string
                required:
                - image
                - source
                type: object
              machineconfigpools:
                description: The pools that the node groups select. OpenShift only.
                items:
                  description: One MachineConfigPool.
                  properties:
                    conditions:
                      description: The pool's own conditions, if the operator runs with --enable-mcp-conds-fwd.
                      items:
                        description: A condition of a MachineConfigPool.
                        properties:
                          lastTransitionTime:
                            description: When the status last changed.
                            format: date-time
                            type: string
                          message:
                            default: ""
                            description: Why, for people.
                            type: string
                          reason:
                            default: ""
                            description: Why, for programs.
                            type: string
                          status:
                            default: ""
                            description: True, False or Unknown.
                            type: string
                          type:
                            default: ""
                            description: What it is about, such as Updated.
                            type: string
                        type: object
                      type: array
                    config:
                      description: >-
                        Its group's configuration with the defaults filled in, once its DaemonSet has
                        it.
                      properties:
                        infoRefreshMode:
                          description: "What makes the exporter refresh its data. Default: Periodic."
                          enum:
                          - Periodic
                          - Events
                          - PeriodicAndEvents
                          type: string
                        infoRefreshPause:
                          description: "Enabled stops the exporter from publishing. Default: Disabled."
                          enum:
                          - Disabled
                          - Enabled
                          type: string
                        infoRefreshPeriod:
                          description: "The time between refreshes, such as 30s or 1m30s. 0 turns them off. Default: 10s."
                          pattern: ^\+?(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|μs|ms|s|m|h))+)$
                          type: string
                        podsFingerprinting:
                          description: "Which pods the fingerprint of a node covers. Default: EnabledExclusiveResources."
                          enum:
                          - Disabled
                          - Enabled
                          - EnabledExclusiveResources
                          type: string
                        tolerations:
                          description: The exporter pods' tolerations.
                          items:
                            description: >-
                              The pod this Toleration is attached to tolerates any taint that matches the
                              triple <key,value,effect> using the matching operator <operator>.
                            properties:
                              effect:
                                description: >-
                                  Effect indicates the taint effect to match. Empty means match all taint
                                  effects. When specified, allowed values are NoSchedule, PreferNoSchedule and NoExecute.
                                type: string
                              key:
                                description: >-
                                  Key is the taint key that the toleration applies to. Empty means match all
                                  taint keys. If the key is empty, operator must be Exists; this combination means to
                                  match all values and all keys.
                                type: string
                              operator:
                                description: >-
                                  Operator represents a key's relationship to the value. Valid operators are
                                  Exists and Equal. Defaults to Equal. Exists is equivalent to wildcard for value, so
                                  that a pod can tolerate all taints of a particular category.
                                type: string
                              tolerationSeconds:
                                description: >-
                                  TolerationSeconds represents the period of time the toleration (which must be
                                  of effect NoExecute, otherwise this field is ignored) tolerates the taint. By
                                  default, it is not set, which means tolerate the taint forever (do not evict). Zero
                                  and negative values will be treated as 0 (evict immediately) by the system.
                                format: int64
                                type: integer
                              value:
                                description: >-
                                  Value is the taint value the toleration matches to. If the operator is Exists,
                                  the value should be empty, otherwise just a regular string.
                                type: string
                            type: object
                          type: array
                      type: object
                    name:
                      description: The pool's name.
                      type: string
                  required:
                  - name
                  type: object
                type: array
              nodeGroups:
                description: One entry for each pool whose DaemonSet has its group's present configuration.
                items:
                  description: One pool's exporters.
                  properties:
                    config:
                      description: Its group's configuration with the defaults filled in.
                      properties:
                        infoRefreshMode:
                          description: "What makes the exporter refresh its data. Default: Periodic."
                          enum:
                          - Periodic
                          - Events
                          - PeriodicAndEvents
                          type: string
                        infoRefreshPause:
                          description: "Enabled stops the exporter from publishing. Default: Disabled."
                          enum:
                          - Disabled
                          - Enabled
                          type: string
                        infoRefreshPeriod:
                          description: "The time between refreshes, such as 30s or 1m30s. 0 turns them off. Default: 10s."
                          pattern: ^\+?(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|μs|ms|s|m|h))+)$
                          type: string
                        podsFingerprinting:
                          description: "Which pods the fingerprint of a node covers. Default: EnabledExclusiveResources."
                          enum:
                          - Disabled
                          - Enabled
                          - EnabledExclusiveResources
                          type: string
                        tolerations:
                          description: The exporter pods' tolerations.
                          items:
                            description: >-
                              The pod this Toleration is attached to tolerates any taint that matches the
                              triple <key,value,effect> using the matching operator <operator>.
                            properties:
                              effect:
                                description: >-
                                  Effect indicates the taint effect to match. Empty means match all taint
                                  effects. When specified, allowed values are NoSchedule, PreferNoSchedule and NoExecute.
                                type: string
                              key:
                                description: >-
                                  Key is the taint key that the toleration applies to. Empty means match all
                                  taint keys. If the key is empty, operator must be Exists; this combination means to
                                  match all values and all keys.
                                type: string
                              operator:
                                description: >-
                                  Operator represents a key's relationship to the value. Valid operators are
                                  Exists and Equal. Defaults to Equal. Exists is equivalent to wildcard for value, so
                                  that a pod can tolerate all taints of a particular category.
                                type: string
                              tolerationSeconds:
                                description: >-
                                  TolerationSeconds represents the period of time the toleration (which must be
                                  of effect NoExecute, otherwise this field is ignored) tolerates the taint. By
                                  default, it is not set, which means tolerate the taint forever (do not evict). Zero
                                  and negative values will be treated as 0 (evict immediately) by the system.
                                format: int64
                                type: integer
                              value:
                                description: >-
                                  Value is the taint value the toleration matches to. If the operator is Exists,
                                  the value should be empty, otherwise just a regular string.
                                type: string
                            type: object
                          type: array
                      type: object
                    daemonsets:
                      description: The pool's DaemonSet.
                      properties:
                        name:
                          description: Its name.
                          type: string
                        namespace:
                          description: Its namespace.
                          type: string
                      type: object
                    selector:
                      description: The pool's name.
                      type: string
                  required:
                  - config
                  - daemonsets
                  - selector
                  type: object
                type: array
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
              trees:
                description: The state of each node group, in the order of the spec.
                items:
                  description: One node group with its pools.
                  properties:
                    hasTurn:
                      description: It holds a turn to reboot a pool or to restart its exporters.
                      type: boolean
                    lastTransitionTime:
                      description: When the state or the reason last changed.
                      format: date-time
                      type: string
                    message:
                      description: Where it stands, for people.
                      type: string
                    name:
                      description: Its pools, or its place in the spec if those cannot be told.
                      type: string
                    nodes:
                      description: How many of its nodes have an exporter. Absent while that is unknown.
                      properties:
                        covered:
                          description: How many have a ready exporter.
                          format: int32
                          type: integer
                        total:
                          description: How many there are.
                          format: int32
                          type: integer
                      required:
                      - covered
                      - total
                      type: object
                    progress:
                      description: How far the nodes or pods that it waits for have come.
                      properties:
                        done:
                          description: How many are up to date and ready.
                          format: int32
                          type: integer
                        total:
                          description: How many there are.
                          format: int32
                          type: integer
                      required:
                      - done
                      - total
                      type: object
                    reason:
                      description: Where it stands, in one word for programs.
                      type: string
                    state:
                      description: Completed, Updating or Failed.
                      enum:
                      - Completed
                      - Updating
                      - Failed
                      type: string
                  required:
                  - lastTransitionTime
                  - name
                  - reason
                  - state
                  type: object
                type: array
              turns:
                description: >-
                  The reboots and restarts that hold a turn under spec.rollout, and then those
                  that wait. Removed groups' are here too.
                items:
                  description: A reboot or a restart that is under way or waits.
                  properties:
                    action:
                      description: "What happens to the MachineConfig: create, change or delete. It is resume for a pool that Coppice keeps paused."
                      type: string
                    alone:
                      description: These pools are more than maxRebootingPools, so no other reboots beside them.
                      type: boolean
                    approval:
                      description: The annotation that approves it.
                      properties:
                        annotation:
                          description: Its key.
                          type: string
                        token:
                          description: Its value. It approves this one change, once.
                          type: string
                      required:
                      - annotation
                      - token
                      type: object
                    change:
                      description: "What a resume brings to the nodes: any change of release, and the MachineConfigs that differ."
                      type: string
                    emergency:
                      description: >-
                        The annotation that approves it and lets it past windows, freezes and soaks, as
                        `coppice approve --now` does.
                      properties:
                        annotation:
                          description: Its key.
                          type: string
                        token:
                          description: Its value. It approves this one change, once.
                          type: string
                      required:
                      - annotation
                      - token
                      type: object
                    name:
                      description: >-
                        The pool that is resumed or whose MachineConfig is written, or the group whose
                        exporters restart.
                      type: string
                    opensAt:
                      description: When it may start, by the windows and the freezes.
                      format: date-time
                      type: string
                    pools:
                      description: The pools that reboot for it. A paused one is not among them.
                      items:
                        type: string
                      type: array
                    soaksUntil:
                      description: When its soak ends.
                      format: date-time
                      type: string
                    state:
                      description: Held, Soaking, WaitingForTurn, WaitingForApproval or WaitingForWindow.
                      enum:
                      - Held
                      - Soaking
                      - WaitingForTurn
                      - WaitingForApproval
                      - WaitingForWindow
                      type: string
                    type:
                      description: Reboot or Restart.
                      enum:
                      - Reboot
                      - Restart
                      type: string
                  required:
                  - name
                  - state
                  - type
                  type: object
                type: array
            type: object
        type: object
        x-kubernetes-validations:
        - message: "metadata.name must be 'numaresourcesoperator': a cluster has only one NUMAResourcesOperator"
          rule: has(self.status) || self.metadata.name == 'numaresourcesoperator'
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
        description: Puts a topology exporter on each group of nodes.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: Which nodes get a topology exporter, and how it runs there.
            properties:
              imageSpec:
                description: >-
                  Deprecated. The exporter's image; refused unless the operator runs with
                  EXPORTER_IMAGE_RESTRICTION=false.
                type: string
              logLevel:
                default: Normal
                description: How much the exporters log.
                enum:
                - ""
                - Normal
                - Debug
                - Trace
                - TraceAll
                type: string
              nodeGroups:
                description: The groups of nodes. Each advances on its own.
                items:
                  description: >-
                    One group of nodes, named by exactly one of poolName and
                    machineConfigPoolSelector.
                  properties:
                    annotations:
                      additionalProperties:
                        type: string
                      description: "At most 8. \"config.node.openshift-kni.io/selinux-policy: custom\" installs an SELinux policy, which reboots the nodes."
                      type: object
                    config:
                      description: How this group's exporters run.
                      properties:
                        infoRefreshMode:
                          description: "What makes the exporter refresh its data. Default: Periodic."
                          enum:
                          - Periodic
                          - Events
                          - PeriodicAndEvents
                          type: string
                        infoRefreshPause:
                          description: "Enabled stops the exporter from publishing. Default: Disabled."
                          enum:
                          - Disabled
                          - Enabled
                          type: string
                        infoRefreshPeriod:
                          description: "The time between refreshes, such as 30s or 1m30s. 0 turns them off. Default: 10s."
                          pattern: ^\+?(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|μs|ms|s|m|h))+)$
                          type: string
                        podsFingerprinting:
                          description: "Which pods the fingerprint of a node covers. Default: EnabledExclusiveResources."
                          enum:
                          - Disabled
                          - Enabled
                          - EnabledExclusiveResources
                          type: string
                        tolerations:
                          description: The exporter pods' tolerations.
                          items:
                            description: >-
                              The pod this Toleration is attached to tolerates any taint that matches the
                              triple <key,value,effect> using the matching operator <operator>.
                            properties:
                              effect:
                                description: >-
                                  Effect indicates the taint effect to match. Empty means match all taint
                                  effects. When specified, allowed values are NoSchedule, PreferNoSchedule and NoExecute.
                                type: string
                              key:
                                description: >-
                                  Key is the taint key that the toleration applies to. Empty means match all
                                  taint keys. If the key is empty, operator must be Exists; this combination means to
                                  match all values and all keys.
                                type: string
                              operator:
                                description: >-
                                  Operator represents a key's relationship to the value. Valid operators are
                                  Exists and Equal. Defaults to Equal. Exists is equivalent to wildcard for value, so
                                  that a pod can tolerate all taints of a particular category.
                                type: string
                              tolerationSeconds:
                                description: >-
                                  TolerationSeconds represents the period of time the toleration (which must be
                                  of effect NoExecute, otherwise this field is ignored) tolerates the taint. By
                                  default, it is not set, which means tolerate the taint forever (do not evict). Zero
                                  and negative values will be treated as 0 (evict immediately) by the system.
                                format: int64
                                type: integer
                              value:
                                description: >-
                                  Value is the taint value the toleration matches to. If the operator is Exists,
                                  the value should be empty, otherwise just a regular string.
                                type: string
                            type: object
                          type: array
                      type: object
                    disablePodsFingerprinting:
                      description: It has no effect.
                      type: boolean
                    exporter:
                      description: >-
                        Gives this group's exporters an image or a log level of their own, as for a
                        canary.
                      properties:
                        image:
                          description: >-
                            Their image; refused unless the operator runs with
                            EXPORTER_IMAGE_RESTRICTION=false.
                          type: string
                        logLevel:
                          description: How much they log.
                          enum:
                          - ""
                          - Normal
                          - Debug
                          - Trace
                          - TraceAll
                          type: string
                      type: object
                    machineConfigPoolSelector:
                      description: Selects MachineConfigPools by their labels. OpenShift only.
                      properties:
                        matchExpressions:
                          description: >-
                            matchExpressions is a list of label selector requirements. The requirements are
                            ANDed.
                          items:
                            description: >-
                              A label selector requirement is a selector that contains values, a key, and an
                              operator that relates the key and values.
                            properties:
                              key:
                                description: key is the label key that the selector applies to.
                                type: string
                              operator:
                                description: >-
                                  operator represents a key's relationship to a set of values. Valid operators
                                  are In, NotIn, Exists and DoesNotExist.
                                type: string
                              values:
                                description: >-
                                  values is an array of string values. If the operator is In or NotIn, the values
                                  array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                  array must be empty. This array is replaced during a strategic merge patch.
                                items:
                                  type: string
                                type: array
                            required:
                            - key
                            - operator
                            type: object
                          type: array
                        matchLabels:
                          additionalProperties:
                            type: string
                          description: >-
                            matchLabels is a map of {key,value} pairs. A single {key,value} in the
                            matchLabels map is equivalent to an element of matchExpressions, whose key field is
                            "key", the operator is "In", and the values array contains only "value". The
                            requirements are ANDed.
                          type: object
                      type: object
                    poolName:
                      description: >-
                        A MachineConfigPool on OpenShift, a NodePool on HyperShift, or a value of the
                        pool label on Kubernetes.
                      type: string
                    suspend:
                      description: Stops all writes for this group. The others go on.
                      type: boolean
                  type: object
                type: array
              podExcludes:
                description: Pods that the exporters leave out of their accounts.
                items:
                  description: Pods, by glob patterns.
                  properties:
                    name:
                      description: A pattern for the pod's name.
                      type: string
                    namespace:
                      description: A pattern for the pod's namespace.
                      type: string
                  type: object
                type: array
              rollout:
                description: >-
                  When pools reboot and exporters restart. Without it, both happen as soon as a
                  change calls for them.
                properties:
                  approval:
                    description: "With Manual, each reboot waits for `coppice approve POOL`. Default: Automatic."
                    enum:
                    - Automatic
                    - Manual
                    type: string
                  freezes:
                    description: No reboot's turn starts inside one of these.
                    items:
                      description: A stretch of the calendar.
                      properties:
                        from:
                          description: When it begins, such as 2027-12-20T00:00:00Z.
                          format: date-time
                          maxLength: 40
                          type: string
                        reason:
                          description: What those who wait are told.
                          maxLength: 200
                          type: string
                        until:
                          description: When it ends.
                          format: date-time
                          maxLength: 40
                          type: string
                      required:
                      - from
                      - until
                      type: object
                      x-kubernetes-validations:
                      - message: from must be before until
                        rule: self.from < self.until
                    maxItems: 100
                    type: array
                  governs:
                    description: "With AllChanges, the groups' pools are kept paused, and anyone's change to them waits for its turn. Default: OwnChanges."
                    enum:
                    - OwnChanges
                    - AllChanges
                    type: string
                  maxRebootingPools:
                    description: >-
                      At most this many pools reboot at once. Those that inherit a MachineConfig
                      count, and so do the groups' pools that roll for another reason.
                    format: int32
                    minimum: 1.0
                    type: integer
                  maxUpdatingGroups:
                    description: >-
                      At most this many groups restart their exporters at once. A group whose
                      exporters are not ready counts.
                    format: int32
                    minimum: 1.0
                    type: integer
                  order:
                    description: Pools that go first, in this order. The rest follow by name.
                    items:
                      type: string
                    type: array
                  soak:
                    description: >-
                      After a pool is done and healthy, it keeps its slot for this long, such as 2h.
                      A fault starts the time again.
                    maxLength: 64
                    pattern: ^\+?(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|μs|ms|s|m|h))+)$
                    type: string
                  whilePaused:
                    description: "With Stage, a paused pool's MachineConfig is written, and rides the reboot that follows the pause. Default: Hold."
                    enum:
                    - Hold
                    - Stage
                    type: string
                  windows:
                    description: >-
                      Reboots begin only inside one of these. Under OwnChanges a pool then rolls to
                      its end. Under AllChanges it is paused until the next.
                    items:
                      description: A stretch of the week, by the clock on the wall.
                      properties:
                        days:
                          description: "The days on which it starts, such as Saturday or Sat. Default: every day."
                          items:
                            pattern: >-
                              ^(Mon(day)?|Tue(sday)?|Wed(nesday)?|Thu(rsday)?|Fri(day)?|Sat(urday)?|Sun(day)?)$
                            type: string
                          minItems: 1
                          type: array
                        end:
                          description: >-
                            When it closes, as HH:MM up to 24:00. A time before the start is on the next
                            day.
                          maxLength: 5
                          pattern: ^(([01][0-9]|2[0-3]):[0-5][0-9]|24:00)$
                          type: string
                        start:
                          description: When it opens, as HH:MM.
                          maxLength: 5
                          pattern: ^([01][0-9]|2[0-3]):[0-5][0-9]$
                          type: string
                        timeZone:
                          description: "An IANA time zone, such as Europe/Berlin. Default: UTC."
                          maxLength: 64
                          pattern: ^[A-Za-z][A-Za-z0-9_+/-]*$
                          type: string
                          x-kubernetes-validations:
                          - message: must be an IANA time zone, such as Europe/Berlin
                            rule: self != 'Local' && timestamp('2000-01-01T00:00:00Z').getHours(self) >= 0
                      required:
                      - end
                      - start
                      type: object
                      x-kubernetes-validations:
                      - message: start and end must differ; a whole day is 00:00 to 24:00
                        rule: self.start != self.end
                    maxItems: 100
                    minItems: 1
                    type: array
                type: object
                x-kubernetes-validations:
                - message: soak needs maxRebootingPools
                  rule: "!has(self.soak) || has(self.maxRebootingPools)"
            type: object
          status:
            default:
              observedGeneration: -1
            description: What the operator has achieved.
            properties:
              conditions:
                description: >-
                  Available, Upgradeable, Progressing, Degraded, MachineConfigPoolPaused,
                  NodesCovered and Ready.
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
              daemonsets:
                description: The DaemonSets of the completed node groups.
                items:
                  description: An object in a namespace.
                  properties:
                    name:
                      description: Its name.
                      type: string
                    namespace:
                      description: Its namespace.
                      type: string
                  type: object
                type: array
              exporterImage:
                description: The image that the exporters are given, and why.
                properties:
                  image:
                    description: Its name.
                    type: string
                  source:
                    description: >-
                      ImageSpec, Flag, Recorded (from a flag that is no longer given), Takeover or
                      Default (upstream's).
                    enum:
                    - ImageSpec
                    - Flag
                    - Recorded
                    - Takeover
                    - Default
                    type: string
                required:
                - image
                - source
                type: object
              machineconfigpools:
                description: The pools that the node groups select. OpenShift only.
                items:
                  description: One MachineConfigPool.
                  properties:
                    conditions:
                      description: The pool's own conditions, if the operator runs with --enable-mcp-conds-fwd.
                      items:
                        description: A condition of a MachineConfigPool.
                        properties:
                          lastTransitionTime:
                            description: When the status last changed.
                            format: date-time
                            type: string
                          message:
                            default: ""
                            description: Why, for people.
                            type: string
                          reason:
                            default: ""
                            description: Why, for programs.
                            type: string
                          status:
                            default: ""
                            description: True, False or Unknown.
                            type: string
                          type:
                            default: ""
                            description: What it is about, such as Updated.
                            type: string
                        type: object
                      type: array
                    config:
                      description: >-
                        Its group's configuration with the defaults filled in, once its DaemonSet has
                        it.
                      properties:
                        infoRefreshMode:
                          description: "What makes the exporter refresh its data. Default: Periodic."
                          enum:
                          - Periodic
                          - Events
                          - PeriodicAndEvents
                          type: string
                        infoRefreshPause:
                          description: "Enabled stops the exporter from publishing. Default: Disabled."
                          enum:
                          - Disabled
                          - Enabled
                          type: string
                        infoRefreshPeriod:
                          description: "The time between refreshes, such as 30s or 1m30s. 0 turns them off. Default: 10s."
                          pattern: ^\+?(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|μs|ms|s|m|h))+)$
                          type: string
                        podsFingerprinting:
                          description: "Which pods the fingerprint of a node covers. Default: EnabledExclusiveResources."
                          enum:
                          - Disabled
                          - Enabled
                          - EnabledExclusiveResources
                          type: string
                        tolerations:
                          description: The exporter pods' tolerations.
                          items:
                            description: >-
                              The pod this Toleration is attached to tolerates any taint that matches the
                              triple <key,value,effect> using the matching operator <operator>.
                            properties:
                              effect:
                                description: >-
                                  Effect indicates the taint effect to match. Empty means match all taint
                                  effects. When specified, allowed values are NoSchedule, PreferNoSchedule and NoExecute.
                                type: string
                              key:
                                description: >-
                                  Key is the taint key that the toleration applies to. Empty means match all
                                  taint keys. If the key is empty, operator must be Exists; this combination means to
                                  match all values and all keys.
                                type: string
                              operator:
                                description: >-
                                  Operator represents a key's relationship to the value. Valid operators are
                                  Exists and Equal. Defaults to Equal. Exists is equivalent to wildcard for value, so
                                  that a pod can tolerate all taints of a particular category.
                                type: string
                              tolerationSeconds:
                                description: >-
                                  TolerationSeconds represents the period of time the toleration (which must be
                                  of effect NoExecute, otherwise this field is ignored) tolerates the taint. By
                                  default, it is not set, which means tolerate the taint forever (do not evict). Zero
                                  and negative values will be treated as 0 (evict immediately) by the system.
                                format: int64
                                type: integer
                              value:
                                description: >-
                                  Value is the taint value the toleration matches to. If the operator is Exists,
                                  the value should be empty, otherwise just a regular string.
                                type: string
                            type: object
                          type: array
                      type: object
                    name:
                      description: The pool's name.
                      type: string
                  required:
                  - name
                  type: object
                type: array
              nodeGroups:
                description: One entry for each pool whose DaemonSet has its group's present configuration.
                items:
                  description: One pool's exporters.
                  properties:
                    config:
                      description: Its group's configuration with the defaults filled in.
                      properties:
                        infoRefreshMode:
                          description: "What makes the exporter refresh its data. Default: Periodic."
                          enum:
                          - Periodic
                          - Events
                          - PeriodicAndEvents
                          type: string
                        infoRefreshPause:
                          description: "Enabled stops the exporter from publishing. Default: Disabled."
                          enum:
                          - Disabled
                          - Enabled
                          type: string
                        infoRefreshPeriod:
                          description: "The time between refreshes, such as 30s or 1m30s. 0 turns them off. Default: 10s."
                          pattern: ^\+?(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|μs|ms|s|m|h))+)$
                          type: string
                        podsFingerprinting:
                          description: "Which pods the fingerprint of a node covers. Default: EnabledExclusiveResources."
                          enum:
                          - Disabled
                          - Enabled
                          - EnabledExclusiveResources
                          type: string
                        tolerations:
                          description: The exporter pods' tolerations.
                          items:
                            description: >-
                              The pod this Toleration is attached to tolerates any taint that matches the
                              triple <key,value,effect> using the matching operator <operator>.
                            properties:
                              effect:
                                description: >-
                                  Effect indicates the taint effect to match. Empty means match all taint
                                  effects. When specified, allowed values are NoSchedule, PreferNoSchedule and NoExecute.
                                type: string
                              key:
                                description: >-
                                  Key is the taint key that the toleration applies to. Empty means match all
                                  taint keys. If the key is empty, operator must be Exists; this combination means to
                                  match all values and all keys.
                                type: string
                              operator:
                                description: >-
                                  Operator represents a key's relationship to the value. Valid operators are
                                  Exists and Equal. Defaults to Equal. Exists is equivalent to wildcard for value, so
                                  that a pod can tolerate all taints of a particular category.
                                type: string
                              tolerationSeconds:
                                description: >-
                                  TolerationSeconds represents the period of time the toleration (which must be
                                  of effect NoExecute, otherwise this field is ignored) tolerates the taint. By
                                  default, it is not set, which means tolerate the taint forever (do not evict). Zero
                                  and negative values will be treated as 0 (evict immediately) by the system.
                                format: int64
                                type: integer
                              value:
                                description: >-
                                  Value is the taint value the toleration matches to. If the operator is Exists,
                                  the value should be empty, otherwise just a regular string.
                                type: string
                            type: object
                          type: array
                      type: object
                    daemonsets:
                      description: The pool's DaemonSet.
                      properties:
                        name:
                          description: Its name.
                          type: string
                        namespace:
                          description: Its namespace.
                          type: string
                      type: object
                    selector:
                      description: The pool's name.
                      type: string
                  required:
                  - config
                  - daemonsets
                  - selector
                  type: object
                type: array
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
              trees:
                description: The state of each node group, in the order of the spec.
                items:
                  description: One node group with its pools.
                  properties:
                    hasTurn:
                      description: It holds a turn to reboot a pool or to restart its exporters.
                      type: boolean
                    lastTransitionTime:
                      description: When the state or the reason last changed.
                      format: date-time
                      type: string
                    message:
                      description: Where it stands, for people.
                      type: string
                    name:
                      description: Its pools, or its place in the spec if those cannot be told.
                      type: string
                    nodes:
                      description: How many of its nodes have an exporter. Absent while that is unknown.
                      properties:
                        covered:
                          description: How many have a ready exporter.
                          format: int32
                          type: integer
                        total:
                          description: How many there are.
                          format: int32
                          type: integer
                      required:
                      - covered
                      - total
                      type: object
                    progress:
                      description: How far the nodes or pods that it waits for have come.
                      properties:
                        done:
                          description: How many are up to date and ready.
                          format: int32
                          type: integer
                        total:
                          description: How many there are.
                          format: int32
                          type: integer
                      required:
                      - done
                      - total
                      type: object
                    reason:
                      description: Where it stands, in one word for programs.
                      type: string
                    state:
                      description: Completed, Updating or Failed.
                      enum:
                      - Completed
                      - Updating
                      - Failed
                      type: string
                  required:
                  - lastTransitionTime
                  - name
                  - reason
                  - state
                  type: object
                type: array
              turns:
                description: >-
                  The reboots and restarts that hold a turn under spec.rollout, and then those
                  that wait. Removed groups' are here too.
                items:
                  description: A reboot or a restart that is under way or waits.
                  properties:
                    action:
                      description: "What happens to the MachineConfig: create, change or delete. It is resume for a pool that Coppice keeps paused."
                      type: string
                    alone:
                      description: These pools are more than maxRebootingPools, so no other reboots beside them.
                      type: boolean
                    approval:
                      description: The annotation that approves it.
                      properties:
                        annotation:
                          description: Its key.
                          type: string
                        token:
                          description: Its value. It approves this one change, once.
                          type: string
                      required:
                      - annotation
                      - token
                      type: object
                    change:
                      description: "What a resume brings to the nodes: any change of release, and the MachineConfigs that differ."
                      type: string
                    emergency:
                      description: >-
                        The annotation that approves it and lets it past windows, freezes and soaks, as
                        `coppice approve --now` does.
                      properties:
                        annotation:
                          description: Its key.
                          type: string
                        token:
                          description: Its value. It approves this one change, once.
                          type: string
                      required:
                      - annotation
                      - token
                      type: object
                    name:
                      description: >-
                        The pool that is resumed or whose MachineConfig is written, or the group whose
                        exporters restart.
                      type: string
                    opensAt:
                      description: When it may start, by the windows and the freezes.
                      format: date-time
                      type: string
                    pools:
                      description: The pools that reboot for it. A paused one is not among them.
                      items:
                        type: string
                      type: array
                    soaksUntil:
                      description: When its soak ends.
                      format: date-time
                      type: string
                    state:
                      description: Held, Soaking, WaitingForTurn, WaitingForApproval or WaitingForWindow.
                      enum:
                      - Held
                      - Soaking
                      - WaitingForTurn
                      - WaitingForApproval
                      - WaitingForWindow
                      type: string
                    type:
                      description: Reboot or Restart.
                      enum:
                      - Reboot
                      - Restart
                      type: string
                  required:
                  - name
                  - state
                  - type
                  type: object
                type: array
            type: object
        type: object
    served: true
    storage: false
    subresources:
      status: {}
