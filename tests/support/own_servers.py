"""Cluster files whose `hosts` are sshd servers on loopback.

Those log in to this very machine, where no set-up may ever run. The broker installs only through `sudo -n`, so every
server here has a `sudo` that records what it is asked, and runs nothing.
"""

import json

from tests.support.cli import cluster_file


def guarded(server, answers=""):
    """`answers` are arms of a shell `case` on sudo's arguments. Anything else fails."""
    server.install("sudo", f'echo "$*" >>{server.folder}/sudo.log\ncase "$*" in\n{answers}\n*) exit 1 ;;\nesac')
    return server


def asked_of_sudo(server):
    log = server.folder / "sudo.log"
    return log.read_text().splitlines() if log.exists() else []


def with_gpus(server, name="NVIDIA A100-SXM4-80GB", count=2, mib=81920):
    listed = "".join(f'echo "GPU {n}: {name} (UUID: GPU-{n})"; ' for n in range(count))
    arms = f'-L) {listed};; *driver_version*) echo 570.86.10 ;; *memory.total*) echo "{mib} MiB" ;;'
    server.install("nvidia-smi", f'case "$*" in {arms} esac')
    return server


def as_machine(server, name, routes=(), **addresses):
    """It passes for a machine of its own, with these interfaces. Nothing may connect to their addresses."""
    cards = {"lo": "127.0.0.1/8", "docker0": "172.17.0.1/16", **addresses}
    listed = "".join(f"{n}: {card}    inet {ip} scope global {card}\n" for n, (card, ip) in enumerate(cards.items()))
    routed = "\n".join(routes)
    server.install("ip", f'case "$*" in *address*) echo "{listed}" ;; *route*) echo "{routed}" ;; esac')
    server.install("hostname", f"echo {name}")
    return server


def entry(server, **keys):
    if not (server.bin / "sudo").exists():
        guarded(server)
    return {"address": "127.0.0.1", "port": server.port, "user": server.user, "key": str(server.key), **keys}


def hosts_file(*hosts, **keys):
    """Each host is a server, or its `entry`."""
    entries = json.dumps([host if isinstance(host, dict) else entry(host) for host in hosts])
    return cluster_file(**{"groups": None, "name": "lab", "clouds": None, "provision": "false", **keys}, hosts=entries)
