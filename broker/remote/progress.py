"""Shows on stderr how far a copy has come."""

import sys
import threading
import time
from contextlib import suppress

_EVERY_S, _EVERY_IN_A_LOG_S = 0.2, 10


class Progress:
    """One line for any number of copies at once."""

    def __init__(self, *, shown: bool) -> None:
        self._shown, self._on_terminal = shown, sys.stderr is not None and sys.stderr.isatty()
        self._total = self._done = self._reported = 0
        self._last = time.monotonic()
        self._lock = threading.Lock()

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: object) -> None:
        if self._on_terminal:
            self._write("")

    def expect(self, size: int) -> None:
        with self._lock:
            self._total += size

    def advance(self, size: int) -> None:
        with self._lock:
            self._done, now = min(self._total, self._done + size), time.monotonic()
            if self._total and now - self._last >= (_EVERY_S if self._on_terminal else _EVERY_IN_A_LOG_S):
                rate = max(0, self._done - self._reported) / (now - self._last)
                self._last, self._reported = now, self._done
                share = f"{self._done * 100 // self._total}%"
                self._write(f"  {share}  {in_units(self._done)} of {in_units(self._total)}, {in_units(rate)}/s")

    def note(self, stage: str) -> None:
        if self._on_terminal:
            self._write(f"  {stage}")

    def _write(self, text: str) -> None:
        if self._shown:
            with suppress(OSError):
                print(f"\r{text}\x1b[K" if self._on_terminal else f"{text}\n", end="", file=sys.stderr, flush=True)


def in_units(size: float) -> str:
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size:.0f} B"
