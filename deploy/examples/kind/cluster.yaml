# kind create cluster --config cluster.yaml
# podman save localhost/coppice:0.2.0 -o coppice.tar && kind load image-archive coppice.tar
apiVersion: kind.x-k8s.io/v1alpha4
kind: Cluster
nodes:
- role: control-plane
- role: worker
  labels: {node-pool: general}
- role: worker
  labels: {node-pool: latency}
