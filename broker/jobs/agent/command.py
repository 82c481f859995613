"""The user's command on one node: on the node itself, or in a Docker container."""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from broker.jobs.agent import processes
from broker.jobs.agent.files import Problem
from broker.jobs.agent.masking import Mask

NOT_FOUND, NOT_EXECUTABLE = 127, 126
_GRACE_S = 30


def pull_image(image: str) -> None:
    if not shutil.which("docker"):
        raise Problem("--image needs Docker, which this node lacks")
    if _docker("image", "inspect", image).returncode:
        pulled = _docker("pull", "--quiet", image)
        if pulled.returncode:
            raise Problem(f"the image {image} could not be pulled: {pulled.stderr.strip()[-300:]}")


class Command:
    """Raises FileNotFoundError or PermissionError if the program cannot be started."""

    def __init__(self, task: dict[str, Any], write: Callable[[bytes], None]) -> None:
        self._container = f"broker-{task['start']}-{task['node']}" if task["docker_image"] else None
        processes.adopt_orphans()
        self._process = subprocess.Popen(
            _in_container(task, self._container) if self._container else _words(task),
            cwd=task["work"],
            env={**os.environ, **(task["login_variables"] or task["image_variables"]), **task["variables"]},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        self._copier = threading.Thread(target=self._copy, args=[Mask(task["secrets"]), write], daemon=True)
        self._copier.start()

    @property
    def status(self) -> int | None:
        """As a shell gives it; None while it runs."""
        code = self._process.poll()
        return 128 - code if code is not None and code < 0 else code

    def pids(self) -> list[int]:
        if not self._container:
            return processes.descendants(os.getpid())
        root = _docker("inspect", "--format", "{{.State.Pid}}", self._container).stdout.strip()
        return processes.descendants(int(root)) if root.isdigit() and int(root) else []

    def ask_to_checkpoint(self) -> int:
        """Returns how many processes were listening."""
        listeners = [pid for pid in self.pids() if processes.asks_for(pid, signal.SIGUSR1)]
        processes.send(listeners, signal.SIGUSR1)
        return len(listeners)

    def terminate(self) -> set[str]:
        """Asks every process to stop, and waits a while. Returns the files that each was last seen writing."""
        pids, give_up = self.pids(), time.monotonic() + _GRACE_S
        writing = {pid: processes.being_written([pid]) for pid in pids}
        processes.send(pids, signal.SIGTERM)
        while pids and time.monotonic() < give_up:
            time.sleep(0.2)
            pids = self.pids()
            writing.update({pid: processes.being_written([pid]) for pid in pids})
        return {path for paths in writing.values() for path in paths}

    def collect_orphans(self) -> None:
        for pid in set(processes.descendants(os.getpid(), ended=True)) - {self._process.pid}:
            with suppress(ChildProcessError):
                os.waitpid(pid, os.WNOHANG)

    def end(self) -> None:
        """Kills whatever is left, and waits for the last of the output."""
        if self._container:
            _docker("rm", "--force", self._container)
        for _ in range(3):  # one may fork meanwhile
            processes.send(processes.descendants(os.getpid()), signal.SIGKILL)
        self._copier.join(10)

    def _copy(self, mask: Mask, write: Callable[[bytes], None]) -> None:
        assert self._process.stdout
        source = self._process.stdout.fileno()
        for data in iter(lambda: os.read(source, 65536), b""):
            write(mask.feed(data))
        write(mask.feed(b""))


def _words(task: dict[str, Any]) -> list[str]:
    """Several words reach the program exactly as they are. A single one is a line for the shell."""
    words: list[str] = task["command"]
    choose = 'exec "$(command -v bash || echo sh)" -c "$0"'
    return words if len(words) > 1 else ["/bin/sh", "-c", choose, words[0]]


def _in_container(task: dict[str, Any], name: str) -> list[str]:
    words = [shutil.which("docker") or "docker", "run", "--rm", "--init", f"--name={name}", "--entrypoint="]
    # The host's IPC brings its shared memory, of which data loaders and NCCL need far more than Docker's 64 MB.
    words += ["--network=host", "--ipc=host", "--ulimit=memlock=-1", "--log-driver=none"]
    words += [f"--user={os.getuid()}:{os.getgid()}", f"--workdir={task['work']}"]
    words += [f"--volume={folder}:{folder}" for folder in task["mounts"] if Path(folder).is_dir()]
    # Only the names, since anyone can read a command line.
    words += [f"--env={variable}" for variable in task["variables"]]
    words += [f"--env={variable}={value}" for variable, value in task["image_variables"].items()]
    if task["gpus"]:
        granted = os.environ.get("SLURM_STEP_GPUS")
        words.append(f'--gpus="device={granted}"' if granted else "--gpus=all")
    if Path("/dev/infiniband").is_dir():
        words.append("--device=/dev/infiniband")
    return [*words, task["docker_image"], *_words(task)]


def _docker(*words: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(["docker", *words], stdin=subprocess.DEVNULL, capture_output=True, text=True)
