# kind create cluster --config cluster.yaml
# python3 -m deploy.release && kind load image-archive target/dist/image.tar
apiVersion: kind.x-k8s.io/v1alpha4
kind: Cluster
nodes:
- role: control-plane
- role: worker
  labels: {node-pool: general}
- role: worker
  labels: {node-pool: latency}
