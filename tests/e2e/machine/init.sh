#!/bin/sh
# The virtual machine's first process. It makes a node of it, and logs to the console.
set -eux
export PATH=/usr/sbin:/usr/bin
# The host may have far fewer cores than this machine has CPUs.
export GOMAXPROCS=2
# shellcheck source=/dev/null
. /mnt/addresses

mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount --make-rshared /
modprobe -a virtio_net overlay veth
ip link set lo up
ip link set eth0 up
ip address add "$NODE/24" dev eth0
ip route add default via "$API_SERVER"
echo 1 >/proc/sys/net/ipv4/ip_forward
iptables -t nat -A POSTROUTING -o eth0 -j MASQUERADE
tr -d - </proc/sys/kernel/random/uuid >/etc/machine-id
: >/etc/resolv.conf

folders="/run/containerd /var/lib/containerd /var/lib/kubelet/pod-resources"
# shellcheck disable=SC2086
mkdir -p $folders
if [ -d /mnt/selinux ]; then
  mount --bind /mnt/selinux /etc/selinux
  load_policy -i
  # The rest of the disk needs no labels, since the two daemons are unconfined.
  # shellcheck disable=SC2086
  restorecon /var/lib/kubelet $folders
  as() { runcon -u system_u -r system_r -l s0-s0:c0.c1023 -t "$@"; }
else
  as() { shift && "$@"; }
fi

as container_runtime_t containerd --config /mnt/containerd.toml --log-level warn &
until ctr -n k8s.io images import /mnt/busybox.tar; do sleep 1; done

# The exporter reads the kubelet's settings from their usual place.
cp /mnt/kubelet.json /var/lib/kubelet/config.yaml
# A line written to this pipe restarts the kubelet, which then reads that file again.
mkfifo /run/restart-kubelet
stop_kubelet() {
  read -r _ </run/restart-kubelet
  kill "$(cat /run/kubelet.pid)"
}
while :; do
  stop_kubelet &
  stopper=$!
  # shellcheck disable=SC2016
  as kubelet_t sh -c 'echo $$ >/run/kubelet.pid && exec "$@"' sh /mnt/kubelet --config /var/lib/kubelet/config.yaml \
    --kubeconfig /mnt/kubeconfig --node-ip "$NODE" --hostname-override localhost --housekeeping-interval 60s &
  # Waiting, and not exec, has this shell reap orphans.
  wait $!
  wait $stopper
done
