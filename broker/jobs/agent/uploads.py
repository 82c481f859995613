"""Sends new checkpoints to the bucket while a job runs, and once more when it is over."""

from __future__ import annotations

import threading
from collections.abc import Callable

from broker.jobs.agent.checkpoints import Checkpoints
from broker.jobs.agent.files import Problem

_USUAL_S, _HURRIED_S = 20, 1


class Uploads:
    def __init__(self, checkpoints: Checkpoints, unfinished: Callable[[], set[str]], note: Callable[[str], None]):
        self._checkpoints, self._unfinished, self._note = checkpoints, unfinished, note
        self._pause_s, self._woken, self._is_over = _USUAL_S, threading.Event(), False
        self.problem: str | None = None  # why the bucket may lack something
        self._thread = threading.Thread(target=self._keep_up, daemon=True)
        self._thread.start()

    def hurry(self) -> None:
        self._pause_s = _HURRIED_S
        self._woken.set()

    def finish(self, cut_short: set[str]) -> None:
        """`cut_short` are the files that were being written when the job was stopped."""
        self._is_over = True
        self._woken.set()
        self._thread.join()
        self._upload(cut_short, is_last=True)

    def _keep_up(self) -> None:
        while not self._is_over:
            self._woken.wait(self._pause_s)
            self._woken.clear()
            if not self._is_over:
                self._upload(self._unfinished(), is_last=False)

    def _upload(self, unfinished: set[str], *, is_last: bool) -> None:
        try:
            count, problem = self._checkpoints.upload(unfinished, is_last=is_last), None
        except (Problem, OSError) as error:
            count, problem = 0, str(error)
        if problem and problem != self.problem:
            self._note(f"the bucket lacks the latest checkpoints: {problem}")
        if count:
            self._note(f"{count} checkpoint file{'s' * (count > 1)} went to the bucket")
        self.problem = problem
