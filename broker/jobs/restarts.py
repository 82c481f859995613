"""Starts a job again, from its checkpoints, once the spot nodes that it lost have been replaced."""

import os
import time
from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

from broker.clusters.entrances import Entrance, entrance_of
from broker.errors import Failed
from broker.jobs.locks import starting
from broker.jobs.records import Job, Jobs, Verdict
from broker.jobs.schedulers.registry import SCHEDULERS
from broker.jobs.standing import Standing, look
from broker.jobs.starting import Sources, start
from broker.jobs.stopping import stop
from broker.ledger.records import Cluster
from broker.workspace import Workspace

# A job that stopped longer than this before the loss was stopped by something else.
SAME_EVENT = timedelta(minutes=15)
_STOPPING_S = 300


def due_jobs(workspace: Workspace, cluster: Cluster) -> list[Job]:
    """Those that may need a restart, as far as this computer knows."""
    if not cluster.is_ready or cluster.lost:
        return []
    machines = {order.run.id for order in cluster.members if order.run}
    kept = [job for job in Jobs(workspace.cluster_folder(cluster.id)).all() if job.secrets]
    return [job for job in kept if not machines >= {m for m in job.machines.values() if m in cluster.runs}]


def restart_jobs(workspace: Workspace, cluster_id: str) -> None:
    cluster = workspace.ledger.cluster(cluster_id)
    if not (jobs := due_jobs(workspace, cluster)):
        return
    entrance, now = entrance_of(workspace, cluster.name), workspace.clock.now()
    for job in jobs:
        ends = [
            end for machine in job.machines.values() if machine in cluster.runs and (end := cluster.runs[machine].end)
        ]
        lost_for = now - min((end.earliest or end.at for end in ends), default=now)
        _restart(entrance, job, lost_for, workspace.say)


def _restart(entrance: Entrance, job: Job, lost_for: timedelta, say: Callable[[str], None]) -> None:
    jobs, standing = Jobs(entrance.folder), _stopped(entrance, job)
    machines = {node.name: node.machine for node in entrance.living}
    with starting(entrance, job.number):
        if jobs.load(job.number) != standing.job or not (secrets := job.secrets) or not standing.awaits_restart:
            return
        stopped_for = timedelta(seconds=max(rank.age_s for rank in standing.ranks.values()))
        if not machines.keys() >= job.machines.keys() or stopped_for > lost_for + SAME_EVENT:
            jobs.close(job, standing.verdict or Verdict("interrupted"), standing.unsynced)
            return
        say(f"Starting job {job.number} of {entrance.name} again, from its checkpoints.")
        if scheduler := SCHEDULERS.get(entrance.scheduler):
            entrance.link.ask(entrance.node().name, scheduler.withdraw_command(job))
        moved = replace(job, machines={node: machines[node] for node in job.machines})
        try:
            start(entrance, moved, _files_in(jobs.snapshot(job.number)), secrets, say)
        except BaseException:
            jobs.save(job)  # still due, so the next reap tries again
            raise


def _stopped(entrance: Entrance, job: Job) -> Standing:
    """The surviving ranks notice a loss within minutes. One that has not is told."""
    give_up = time.monotonic() + _STOPPING_S
    while True:
        (standing,) = look(entrance, [job])
        if standing.job.start != job.start or (standing.has_stopped and not standing.nodes_in("silent")):
            return standing
        if standing.nodes_in("silent") or time.monotonic() > give_up:
            raise Failed(
                f"Job {job.number} is not known to have stopped, so it is not started again: {standing.detail}."
            )
        if not standing.is_being_started:
            stop(entrance, job, Verdict("interrupted", "a node was lost"))
        time.sleep(1)


def _files_in(root: Path) -> Sources:
    paths = (Path(parent, name) for parent, folders, files in os.walk(root) for name in folders + files)
    return Sources(root, [str(path.relative_to(root)) for path in paths if path.is_symlink() or path.is_file()])
