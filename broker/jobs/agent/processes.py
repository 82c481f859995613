"""Finds the processes of a job, and what they are doing, in /proc."""

from __future__ import annotations

import os
import signal
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> None:
    """What a killed launcher leaves behind then stays below this process, and cannot keep the GPUs unseen."""
    with suppress(ImportError, OSError, AttributeError):
        import ctypes

        ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def descendants(root: int, *, ended: bool = False) -> list[int]:
    """Those that live, or else those that have ended and await collection."""
    children: dict[int, list[tuple[int, str]]] = {}
    for path in Path("/proc").iterdir():
        if path.name.isdigit():
            with suppress(OSError, ValueError):
                state, parent = (path / "stat").read_bytes().rpartition(b")")[2].decode().split()[:2]
                children.setdefault(int(parent), []).append((int(path.name), state))
    found = list(children.get(root, []))
    for pid, _ in found:
        found += children.pop(pid, [])
    return [pid for pid, state in found if (state == "Z") == ended]


def send(pids: Iterable[int], number: int) -> None:
    for pid in pids:
        with suppress(OSError):
            os.kill(pid, number)


def asks_for(pid: int, number: int) -> bool:
    """Whether it has a handler of its own for the signal, which would otherwise kill it."""
    with suppress(OSError):
        caught = int(Path(f"/proc/{pid}/status").read_bytes().partition(b"SigCgt:")[2].split()[0], 16)
        # A shell with an EXIT trap catches every deadly signal, only to die of it afterwards.
        return bool(caught >> (number - 1) & 1 and not caught >> (signal.SIGVTALRM - 1) & 1)
    return False


def being_written(pids: Iterable[int]) -> set[str]:
    paths = set()
    for pid in pids:
        with suppress(OSError):
            for descriptor in Path(f"/proc/{pid}/fd").iterdir():
                with suppress(OSError):
                    if descriptor.lstat().st_mode & stat.S_IWUSR:
                        paths.add(os.path.realpath(descriptor))
    return paths
