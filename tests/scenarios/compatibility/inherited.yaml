# Objects in the shape that the Go operator leaves, for the takeover scenarios. The scenario adds their owners.
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: 51-numaresourcesoperator-edge
  labels: {machineconfiguration.openshift.io/role: edge}
spec:
  fips: false
  kernelType: ""
  osImageURL: ""
  config:
    ignition: {version: 3.2.0, proxy: {}, timeouts: {}}
    passwd: {}
    storage:
      files:
      - path: /etc/selinux/rte.cil
        mode: 420
        user: {}
        group: {}
        contents: {source: "data:text/plain;charset=utf-8;base64,POLICY", verification: {}}
    systemd:
      units:
      - name: rte-selinux-policy-install.service
        enabled: true
        contents: "[Unit]\nDescription=Worded another way\n[Service]\nExecStart=/usr/sbin/semodule -i /etc/selinux/rte.cil\n"
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: numaresourcesoperator-edge
  labels:
    nodegroup.nodetopology.openshift.io/machineconfigpool: edge
    numaresourcesoperator.nodetopology.openshift.io/name: numaresourcesoperator
data:
  config.yaml: "kubelet:\n  topologyManagerPolicy: single-numa-node\n  topologyManagerScope: pod\n"
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: numaresourcesoperator-edge}
spec:
  selector: &pods {matchLabels: {name: resource-topology}}
  updateStrategy: {type: RollingUpdate, rollingUpdate: {maxUnavailable: 25%, maxSurge: 0}}
  template:
    metadata:
      labels: {name: resource-topology}
      annotations:
        configmap.hash: SHA256:cf7ee47ad9e0e9aab5ec93b336fe096b69640c9bb4cb9e66a7678dd0b3bfef89
        openshift.io/required-scc: resource-topology-exporter
    spec:
      serviceAccountName: rte
      priorityClassName: system-node-critical
      nodeSelector: {node-role.kubernetes.io/edge: ""}
      tolerations:
      - {key: sriov, operator: Exists}
      - {key: realtime, operator: Equal, value: "true", effect: NoSchedule}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution: [{labelSelector: *pods, topologyKey: kubernetes.io/hostname}]
      readinessGates: [{conditionType: PodresourcesFetched}, {conditionType: NodeTopologyUpdated}]
      volumes:
      - {name: host-sys, hostPath: {path: /sys, type: Directory}}
      - {name: host-podresources, hostPath: {path: /var/lib/kubelet/pod-resources, type: Directory}}
      - {name: host-run-rte, hostPath: {path: /run/rte, type: DirectoryOrCreate}}
      - {name: run-pfpstatus, emptyDir: {medium: Memory, sizeLimit: 8Mi}}
      - {name: rte-metrics-service-cert, secret: {secretName: rte-metrics-service-cert, defaultMode: 420}}
      - {name: rte-config-volume, configMap: {name: numaresourcesoperator-edge, optional: true, defaultMode: 420}}
      containers:
      - name: resource-topology-exporter
        image: example.test/exporter:1
        imagePullPolicy: Always
        terminationMessagePolicy: FallbackToLogsOnError
        command: [/bin/resource-topology-exporter]
        args:
        - --sleep-interval=2m0s
        - --sysfs=/host-sys
        - --podresources-socket=unix:///host-podresources/kubelet.sock
        - -v=2
        - --pods-fingerprint
        - --metrics-mode=httptls
        - --metrics-tls-min-version=VersionTLS13
        - --refresh-node-resources
        - --pods-fingerprint-method=all
        - --add-nrt-owner=false
        ports: [{name: metrics-port, containerPort: 2112, protocol: TCP}]
        env:
        - {name: NODE_NAME, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: spec.nodeName}}}
        - {name: REFERENCE_NAMESPACE, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: metadata.namespace}}}
        - {name: REFERENCE_POD_NAME, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: metadata.name}}}
        - {name: REFERENCE_CONTAINER_NAME, value: shared-pool-container}
        - {name: METRICS_PORT, value: "2112"}
        - {name: PFP_STATUS_DUMP, value: /run/pfpstatus}
        volumeMounts:
        - {name: host-sys, mountPath: /host-sys, readOnly: true}
        - {name: host-podresources, mountPath: /host-podresources}
        - {name: host-run-rte, mountPath: /host-run-rte}
        - {name: run-pfpstatus, mountPath: /run/pfpstatus}
        - {name: rte-metrics-service-cert, mountPath: /etc/secrets/rte/, readOnly: true}
        - {name: rte-config-volume, mountPath: /etc/resource-topology-exporter/}
        securityContext: {runAsUser: 0, runAsGroup: 0, seLinuxOptions: {type: rte.process, level: s0}}
      - name: shared-pool-container
        image: example.test/exporter:1
        imagePullPolicy: Always
        terminationMessagePolicy: FallbackToLogsOnError
        command: [/bin/sh, -c, --]
        args: ["while true; do sleep 30s; done"]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: secondary-scheduler, labels: {app: secondary-scheduler}}
spec:
  replicas: 1
  selector: &pods {matchLabels: {app: secondary-scheduler}}
  strategy: {type: RollingUpdate, rollingUpdate: {maxUnavailable: 25%, maxSurge: 25%}}
  template:
    metadata:
      labels: {app: secondary-scheduler}
      annotations:
        configmap.hash: SHA256:3bf66482d2574f87f834d96234b24d2fb6c4c971cb3d296380e7de3be0eafeed
        target.workload.openshift.io/management: '{"effect": "PreferredDuringScheduling"}'
    spec:
      serviceAccountName: secondary-scheduler
      priorityClassName: system-node-critical
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      tolerations:
      - {key: node-role.kubernetes.io/control-plane, effect: NoSchedule}
      - {key: node-role.kubernetes.io/master, effect: NoSchedule}
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - {weight: 1, preference: {matchExpressions: [{key: node-role.kubernetes.io/control-plane, operator: Exists}]}}
      topologySpreadConstraints:
      - maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: DoNotSchedule
        labelSelector: *pods
        matchLabelKeys: [pod-template-hash]
      volumes:
      - {name: etckubernetes, configMap: {name: topo-aware-scheduler-config, defaultMode: 420}}
      - {name: runpfpstatus, emptyDir: {medium: Memory, sizeLimit: 64Mi}}
      containers:
      - name: secondary-scheduler
        image: example.test/scheduler@sha256:55d3fe347f35c257b6f828ec0da1aeef057f723bbcec1576d4d0f9018fb74fe7
        command: [/bin/kube-scheduler]
        args: [--config=/etc/kubernetes/config.yaml, -v=2, --tls-min-version=VersionTLS13, --tls-cipher-suites=]
        env: [{name: PFP_STATUS_DUMP, value: /run/pfpstatus}]
        resources: {requests: {cpu: 150m, memory: 500Mi}}
        volumeMounts: [{name: etckubernetes, mountPath: /etc/kubernetes}, {name: runpfpstatus, mountPath: /run/pfpstatus}]
        securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
