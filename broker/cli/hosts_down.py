"""Stops the jobs and JupyterLab on servers that are used as they are, where no release script does."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from broker.cli.jupyter import server_key
from broker.clusters.entrances import Entrance, entrance_of
from broker.errors import BrokerError
from broker.hosts.visits import visit
from broker.jobs.records import Job, Jobs, Verdict
from broker.jobs.standing import Standing, look
from broker.jobs.stopping import stop
from broker.ledger.servers import OWN
from broker.remote import jupyter_server
from broker.remote.calls import call
from broker.remote.link import on_each
from broker.workspace import Workspace
from providers.errors import ProviderError

_PATIENCE_S = 60


@dataclass(frozen=True)
class Work:
    entrance: Entrance
    jobs: list[Job]  # not known to be over

    @property
    def notice(self) -> str:
        return f" This stops {', '.join(map(_label, self.jobs))}." if self.jobs else ""


def find_work(workspace: Workspace, name: str) -> Work | None:
    held = workspace.ledger.held(name)
    if not held or held.first.installs:
        return None
    with _best_effort(workspace, "Jobs and JupyterLab"):
        entrance, jobs = entrance_of(workspace, name), []
        with _best_effort(workspace, "Jobs"):
            jobs = [job for job in Jobs(entrance.folder).all() if not job.verdict]
            jobs = [standing.job for standing in _open(entrance, jobs)]
        return Work(entrance, jobs)
    return None


def stop_work(workspace: Workspace, work: Work) -> None:
    with _best_effort(workspace, "Jobs"):
        _stop_jobs(workspace, work)

    def stop_jupyter(node: str) -> None:
        link, key = work.entrance.link, server_key(work.entrance, node)
        with _best_effort(workspace, f"JupyterLab on {node}"):
            # Asked first, since the call needs Python and leaves a folder.
            is_known = visit(link.config, node, f'test -d "$HOME/.broker/jupyter/{key}"', timeout_s=60).status == 0
            if is_known and call(link, node, jupyter_server.stop, key):
                workspace.say(f"JupyterLab on {node} has ended.")

    with _best_effort(workspace, "JupyterLab"):
        on_each(stop_jupyter, [node.name for node in work.entrance.nodes if node.billing == OWN])


def _stop_jobs(workspace: Workspace, work: Work) -> None:
    for job in reversed(work.jobs):  # a queued one would otherwise start when the running one stops
        workspace.say(f"Stopping {_label(job)}.")
        stop(work.entrance, job, Verdict("cancelled"))
    give_up = time.monotonic() + _PATIENCE_S
    while left := _open(work.entrance, work.jobs):
        if time.monotonic() > give_up or all(standing.nodes_in("silent") for standing in left):
            break
        time.sleep(0.5)
    for standing in left:
        why = standing.detail if standing.nodes_in("silent") else f"it is still {standing.state}"
        workspace.warn(f"It is not confirmed that {_label(standing.job)} has stopped: {why}.")


def _open(entrance: Entrance, jobs: list[Job]) -> list[Standing]:
    standings = look(entrance, jobs) if jobs else []
    return [one for one in standings if not one.job.verdict and (not one.has_stopped or one.nodes_in("silent"))]


def _label(job: Job) -> str:
    return f"job {job.number} ({job.name})"


@contextmanager
def _best_effort(workspace: Workspace, what: str) -> Iterator[None]:
    """Nothing here may keep `down` from ending rented machines, or from releasing a server."""
    try:
        yield
    except (BrokerError, ProviderError, OSError) as error:
        workspace.warn(f"{what} could not be checked, and may be left running. {error}")
