"""Turns what `broker run` was given into a job on a cluster."""

import hashlib
import re
import shlex
import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

from broker.clusters.entrances import Entrance, Station
from broker.errors import BrokerError, Failed, Misuse
from broker.jobs.layout import Layout, Place, root_of
from broker.jobs.locks import starting
from broker.jobs.records import Job, Jobs, Secrets, Verdict
from broker.jobs.starting import Sources, start
from pricing.names import suggest
from providers.clock import iso


@dataclass(frozen=True)
class Request:
    command: list[str]
    sources: Sources
    secrets: Secrets
    name: str | None
    image: str | None
    group: str | None
    notice: timedelta


def submit(entrance: Entrance, request: Request, say: Callable[[str], None]) -> Job:
    jobs, nodes = Jobs(entrance.folder), _nodes(entrance, request, say)
    job = _job(entrance, request, nodes, jobs.reserve())
    with starting(entrance, job.number):
        sources = request.sources
        try:
            if any(node.billing == "spot" for node in nodes):  # the user's folder will have changed by a restart
                job, sources = replace(job, secrets=request.secrets), _snapshot(sources, jobs, job)
            return start(entrance, job, sources, request.secrets, say)
        except (BrokerError, OSError, KeyboardInterrupt) as error:
            reason = str(error).rstrip(".") or "interrupted"
            job = next((saved for saved in jobs.all() if saved.number == job.number), job)
            jobs.close(job, Verdict("failed", f"it did not start: {reason}"))
            raise


def rehearse(entrance: Entrance, request: Request, say: Callable[[str], None]) -> str:
    """What would be submitted, without asking the nodes for their ports, user and network card."""
    nodes = _nodes(entrance, request, say)
    job = replace(_job(entrance, request, nodes, Jobs(entrance.folder).next_number()), starts=1, start="0" * 16)
    layout = Layout(entrance, job, {node.name: Place(node.address) for node in nodes})
    if layout.scheduler:
        return layout.scheduler.document(layout.submission()).rstrip()
    lines = []
    for node in job.machines:
        variables = [f"{name}={shlex.quote(value)}" for name, value in layout.variables_of(node).items()]
        where = f"# On {node}, in ~/{job.work}{f', in a container of {job.image}' if job.image else ''}:"
        lines += [where, *(f"export {variable}" for variable in variables), shlex.join(job.command), ""]
    return "\n".join(lines).rstrip()


def _nodes(entrance: Entrance, request: Request, say: Callable[[str], None]) -> list[Station]:
    groups = list(dict.fromkeys(node.group for node in entrance.nodes))
    if request.group not in (None, *groups):
        raise Misuse(f"{entrance.name} has no group {str(request.group)[:40]!r}. {suggest(str(request.group), groups)}")
    nodes = [node for node in entrance.nodes if request.group in (None, node.group)]
    if lost := [node.name for node in nodes if node.is_lost]:
        raise Failed(f"{', '.join(lost)} is lost. `broker reap` replaces a spot node, and `broker scale` drops one.")
    if len(counts := {node.gpus for node in nodes}) > 1 and entrance.scheduler in ("kubernetes", "slurm"):
        say(f"Warning: the nodes have different numbers of GPUs, so each gives {min(counts)}. --group picks one group.")
    return nodes


def _job(entrance: Entrance, request: Request, nodes: list[Station], number: int) -> Job:
    folder = re.sub(r"[^\w.-]+", "-", request.sources.root.name).strip(".-")[:60] or "work"
    name, bucket, root = request.name or folder, request.secrets.bucket, root_of(entrance.name)
    url = bucket and f"s3://{bucket['name']}/{bucket['prefix']}"
    # One folder never serves two places in buckets, or it would carry one's checkpoints to the other.
    kept_as = f"{name}-{hashlib.sha256(url.encode(errors='replace')).hexdigest()[:8]}" if url else name
    shared = entrance.spec.storage
    return Job(
        number=number,
        name=name,
        command=request.command,
        image=request.image,
        work=f"{root}/work/{folder}",
        checkpoints=f"{shared}/broker-checkpoints/{kept_as}" if shared else f"{root}/checkpoints/{kept_as}",
        bucket=url or None,
        notice_s=int(request.notice.total_seconds()),
        submitted=iso(datetime.now(UTC)),
        machines={node.name: node.machine for node in nodes},
    )


def _snapshot(sources: Sources, jobs: Jobs, job: Job) -> Sources:
    root = jobs.snapshot(job.number)
    root.mkdir()
    for name in sources.files:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(sources.root / name, root / name, follow_symlinks=False)
    return Sources(root, sources.files)
