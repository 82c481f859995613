"""Stops a job for good, and waits until every node confirms it."""

import time
from dataclasses import replace

from broker.clusters.entrances import Entrance
from broker.errors import Failed
from broker.jobs.locks import starting
from broker.jobs.records import Job, Jobs, Verdict
from broker.jobs.standing import Standing, look
from broker.jobs.stopping import stop

_PATIENCE_S = 600  # the last checkpoints may have to be uploaded


def cancel(entrance: Entrance, job: Job) -> Standing:
    jobs = Jobs(entrance.folder)
    with starting(entrance, job.number):  # a start that is under way finishes first
        job = jobs.save(replace(jobs.load(job.number), secrets=None))  # so nothing restarts it
        stop(entrance, job, Verdict("cancelled"))
    give_up = time.monotonic() + _PATIENCE_S
    while True:
        (standing,) = look(entrance, [job])
        if silent := standing.nodes_in("silent"):
            raise Failed(
                f"{', '.join(silent)} does not answer, so job {job.number} is not known to have stopped there."
            )
        if standing.has_stopped:
            return standing
        if time.monotonic() > give_up:
            raise Failed(f"Job {job.number} was told to stop, and is still {standing.state}. `broker jobs` shows it.")
        time.sleep(0.3)
