"""What makes an emulated guest quick enough. Every switch between processes costs QEMU its caches."""

import json

# Go's hashes and ciphers are many times slower without these. With BMI too, zstd finds its data corrupt in QEMU 7.2.
CPU = "Nehalem,+aes,+pclmulqdq"
# With random addresses, QEMU would translate the C library afresh for every process.
KERNEL_OPTIONS = (
    "norandmaps mitigations=off apparmor=0 audit=0 init_on_alloc=0 nosoftlockup cryptomgr.notests "
    "highres=off preempt=none systemd.setenv=GOGC=400"
)
_SCHEDULING = "features NO_WAKEUP_PREEMPTION latency_ns 100000000 min_granularity_ns 12000000"
# Otherwise the API server, with a tenth of the CPU, fails its probes, is killed, and never comes up again.
_CONTAINER = dict.fromkeys(("livenessProbe", "readinessProbe", "startupProbe"))
_WITHOUT_PROBES = {"spec": {"containers": [{"name": "PART", "env": [{"name": "GOGC", "value": "400"}], **_CONTAINER}]}}
_PATIENT = {"op": "add", "path": "/spec/containers/0/command/-", "value": "--node-monitor-grace-period=10m"}

# It runs as root, early in a guest's first boot.
SAVE_TIME = f"""
echo KexAlgorithms curve25519-sha256 >/etc/ssh/sshd_config.d/rig.conf
sed -i /pam_motd/d /etc/pam.d/sshd
ln -s /dev/null /etc/systemd/system/user@.service
rm /etc/apt/apt.conf.d/70debconf
printf 'w /sys/kernel/debug/sched/%s - - - - %s\\n' {_SCHEDULING} >/etc/tmpfiles.d/rig.conf
systemd-tmpfiles --create rig.conf

mkdir /etc/rig-patches
for part in etcd kube-apiserver kube-scheduler kube-controller-manager; do
  echo '{json.dumps(_WITHOUT_PROBES)}' | sed s/PART/$part/ >/etc/rig-patches/$part+strategic.json
done
echo '{json.dumps([_PATIENT])}' >/etc/rig-patches/kube-controller-manager+json.json
cat >/usr/local/bin/kubeadm <<'END'
#!/bin/sh
if [ "$1" = init ]; then
  systemctl set-property system.slice CPUWeight=40
  systemctl set-property user.slice CPUWeight=20
  sed -i '/^kind: InitConfiguration/a patches: {{directory: /etc/rig-patches}}\\nskipPhases: [addon/coredns]' "$3"
fi
exec /usr/bin/kubeadm "$@"
END
chmod +x /usr/local/bin/kubeadm
"""
