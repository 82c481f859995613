"""Shows a job's output until it is over, through lost connections and replaced nodes."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from datetime import timedelta

from broker.clusters.entrances import Entrance, entrance_of
from broker.clusters.observe import look_at
from broker.clusters.reaping import do_chore
from broker.clusters.tending import judge
from broker.errors import BrokerError, Failed, Misuse
from broker.jobs.records import Job, Verdict
from broker.jobs.restarts import SAME_EVENT
from broker.jobs.standing import Standing, look
from broker.jobs.stopping import stop
from broker.remote.lines import Prefixed, prefixes
from broker.workspace import Workspace

_SHORTEST_PAUSE_S, _LONGEST_PAUSE_S = 0.2, 2
_RECHECK_S, _RETRY_S, _IMAGE_PATIENCE_S = 10, 120, 300


@dataclass(frozen=True)
class Watcher:
    write: Callable[[bytes], None]
    say: Callable[[str], None]
    open_workspace: Callable[[], AbstractContextManager[Workspace]]
    only_node: str | None = None
    may_replace: bool = False  # lost spot nodes, on the terms of `reap --yes`
    before_deadline: Callable[[Entrance], None] | None = None


class Follower:
    def __init__(self, entrance: Entrance, job: Job, watcher: Watcher) -> None:
        self.entrance, self._job, self._watcher = entrance, job, watcher
        shown = [watcher.only_node] if watcher.only_node else list(job.machines)
        marks = prefixes(shown) if len(shown) > 1 else {shown[0]: b""}
        self._lines = {node: Prefixed(mark, watcher.write) for node, mark in marks.items()}
        self._offsets: dict[str, int] = {}  # by machine, since a replacement's log starts afresh
        self._told: set[str] = set()
        self._entered_at = self._recheck_at = time.monotonic()
        self._stuck_since: float | None = None
        self._has_been_warned = False

    def catch_up(self) -> Standing:
        """Shows what there is so far."""
        while True:
            machines = self._job.machines
            offsets = {node: self._offsets.get(machines[node], 0) for node in self._lines}
            (standing,) = look(self.entrance, [self._job], offsets)
            self._job = standing.job
            if standing.job.machines != machines:
                self._enter_again()
                continue
            for node, lines in self._lines.items():
                lines.feed(standing.ranks[node].log)
                self._offsets[machines[node]] = offsets[node] + len(standing.ranks[node].log)
            if not any(rank.has_more for rank in standing.ranks.values()):
                return standing

    def follow(self) -> Standing:
        pause_s, shown = _SHORTEST_PAUSE_S, 0
        while not self._is_over(standing := self.catch_up()):
            self._attend_to(standing)
            is_quiet, shown = sum(self._offsets.values()) == shown, sum(self._offsets.values())
            pause_s = min(pause_s * 1.2, _LONGEST_PAUSE_S) if is_quiet else _SHORTEST_PAUSE_S
            time.sleep(pause_s)
        return standing

    def close(self) -> None:
        for lines in self._lines.values():
            lines.close()

    def _is_over(self, standing: Standing) -> bool:
        if not standing.has_stopped or not standing.awaits_restart:
            return standing.has_stopped
        stopped_s = max(rank.age_s for rank in standing.ranks.values())
        return not standing.nodes_in("gone", "silent") and stopped_s > SAME_EVENT.total_seconds()

    def _attend_to(self, standing: Standing) -> None:
        now = time.monotonic()
        if standing.awaits_restart:
            self._tell(f"Job {self._job.number} was interrupted: {standing.verdict and standing.verdict.detail}.")
        elif standing.detail and (standing.state == "queued" or standing.nodes_in("silent")):
            self._tell(f"Job {self._job.number} is {standing.state}: {standing.detail.rstrip('.')}. Waiting.")
        self._stuck_since = (self._stuck_since or now) if standing.waiting and standing.waiting.lacks_image else None
        if standing.waiting and self._stuck_since and now - self._stuck_since > _IMAGE_PATIENCE_S:
            stop(self.entrance, self._job, Verdict("failed", standing.waiting.reason))
        if now >= self._recheck_at and (standing.awaits_restart or standing.nodes_in("silent", "gone")):
            self._recheck_at = now + _RECHECK_S
            self._enter_again()
            if standing.job.secrets:
                self._mend()
        if self._watcher.before_deadline and not self._has_been_warned and self._is_near_deadline():
            self._enter_again()  # it may have been extended
            if self._is_near_deadline():
                self._has_been_warned = True
                self._watcher.before_deadline(self.entrance)

    def _is_near_deadline(self) -> bool:
        """Half way through the notice, so that the job has had time to save."""
        if self.entrance.time_left is None:
            return False
        left = self.entrance.time_left - timedelta(seconds=time.monotonic() - self._entered_at)
        return left.total_seconds() < self._job.notice_s / 2

    def _enter_again(self) -> None:
        try:
            with suppress(Failed), self._watcher.open_workspace() as workspace:  # this computer may be offline
                entrance = entrance_of(workspace, self.entrance.name)
                if entrance.cluster_id != self.entrance.cluster_id:
                    raise Misuse("It has been launched anew.")
                self.entrance, self._entered_at = entrance, time.monotonic()
        except Misuse as error:
            raise Failed(f"The cluster ended before job {self._job.number} was seen to. {error}") from None

    def _mend(self) -> None:
        with self._watcher.open_workspace() as workspace:
            chore = judge(workspace, look_at(workspace, workspace.ledger.cluster(self.entrance.cluster_id)))
            if chore.finding == "reclaimed" and chore.action != "replace":
                raise Failed(f"Job {self._job.number} cannot start again: {chore.detail}.")
            if chore.action == "replace" and not self._watcher.may_replace:
                self._tell(f"It starts again once `{workspace.command('reap')}` has replaced the node. Waiting.")
            elif chore.action in ("replace", "finish", "restart"):
                try:
                    do_chore(workspace, chore)
                    self._recheck_at = 0
                except BrokerError as error:
                    self._watcher.say(f"Warning: {error}\nTrying again in {_RETRY_S // 60} minutes.")
                    self._recheck_at = time.monotonic() + _RETRY_S

    def _tell(self, news: str) -> None:
        if news not in self._told:
            self._told.add(news)
            self._watcher.say(news)
