apiVersion: apps/v1
kind: Deployment
metadata:
  name: coppice
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: coppice
  template:
    metadata:
      labels:
        app.kubernetes.io/name: coppice
    spec:
      serviceAccountName: coppice
      # No user is named: the image has one, and OpenShift assigns its own.
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      nodeSelector:
        kubernetes.io/os: linux
      affinity:
        # Away from the pools that it reboots, where the cluster allows that.
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - weight: 1
            preference:
              matchExpressions:
              - {key: node-role.kubernetes.io/control-plane, operator: Exists}
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - weight: 100
            podAffinityTerm:
              topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  app.kubernetes.io/name: coppice
      tolerations:
      - {key: node-role.kubernetes.io/control-plane, effect: NoSchedule}
      - {key: node-role.kubernetes.io/master, effect: NoSchedule}
      containers:
      - name: coppice
        # No image is published. Build deploy/Containerfile, and name yours under "images" in an overlay.
        image: localhost/coppice:0.2.0
        args:
        - --log-format=text
        env:
        - name: NAMESPACE
          valueFrom:
            fieldRef: {fieldPath: metadata.namespace}
        - name: PODNAME
          valueFrom:
            fieldRef: {fieldPath: metadata.name}
        ports:
        - {name: https, containerPort: 8080}
        - {name: probes, containerPort: 8081}
        livenessProbe:
          httpGet: {path: /healthz, port: probes}
          timeoutSeconds: 5
          # A pod that is short of CPU would only start again, and the standby need not wait for a restart.
          failureThreshold: 12
        readinessProbe:
          httpGet: {path: /readyz, port: probes}
          periodSeconds: 5
          timeoutSeconds: 5
        # No limit on memory, which grows with the number of node groups and MachineConfigs.
        resources:
          requests: {cpu: 20m, memory: 64Mi}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop: [ALL]
        terminationMessagePolicy: FallbackToLogsOnError
        volumeMounts:
        - {name: metrics-tls, mountPath: /certs, readOnly: true}
      volumes:
      # Until this Secret exists, the metrics have a self-signed certificate.
      - name: metrics-tls
        secret: {secretName: coppice-metrics-cert, optional: true}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: coppice
spec:
  maxUnavailable: 1
  # A pod that is not ready must never hold up a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: coppice
---
apiVersion: v1
kind: Service
metadata:
  name: coppice-metrics
spec:
  # A pod is not ready while a watch fails, which is when its metrics matter most.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: coppice
  ports:
  - {name: https, port: 8080, targetPort: https}
