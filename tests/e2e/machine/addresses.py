"""The virtual machine's network. It reaches the API server and nothing else."""

NODE = "10.0.2.15"
PODS = "10.244.0.0/24"
# The first address of the Services' range is the one that QEMU forwards, so pods need no kube-proxy.
SERVICES = "10.0.2.128/25"
API_SERVER = "10.0.2.129"
# The API server finds the kubelet by this name, at a port that QEMU forwards.
NODE_NAME = "localhost"
