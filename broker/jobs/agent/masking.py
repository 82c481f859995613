"""Keeps secrets out of a job's log."""

from __future__ import annotations

import os
from collections.abc import Iterable


class Mask:
    def __init__(self, secrets: Iterable[str]) -> None:
        self._secrets, self._held = sorted(map(os.fsencode, secrets), key=len, reverse=True), b""

    def feed(self, data: bytes) -> bytes:
        """What may be the start of a secret is held back until more comes. No data is the end."""
        text = self._held + data
        for secret in self._secrets:
            text = text.replace(secret, b"***")
        starts = (n for secret in self._secrets for n in range(1, len(secret)) if text.endswith(secret[:n]))
        cut = len(text) - (max(starts, default=0) if data else 0)
        self._held = text[cut:]
        return text[:cut]
