apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: coppice
  namespace: numaresources
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: coppice
  endpoints:
  - port: https
    scheme: https
    interval: 30s
    # The certificate may be self-signed, and a scrape sends no credentials.
    tlsConfig:
      insecureSkipVerify: true
