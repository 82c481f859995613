"""Brings a job's results home from every node that has any."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from broker.clusters.entrances import Entrance
from broker.errors import Failed
from broker.jobs.records import Job, Jobs
from broker.jobs.standing import Standing, look
from broker.jobs.stopping import present_nodes
from broker.remote.link import Unreachable, on_each
from broker.remote.transfer import fetch, remote_manifest

CHECKPOINTS = "@checkpoints"


def fetch_results(entrance: Entrance, job: Job, paths: Sequence[str], say: Callable[[str], None]) -> None:
    """Raises Failed unless all of them are here and verified. One that cannot be had spoils no other."""
    problems = []
    for path in paths:
        try:
            _fetch_from_all(entrance, job, path, say)
        except Failed as error:
            problems.append(str(error))
    if problems:
        raise Failed("\n".join(dict.fromkeys(problems)))


def bring_home(entrance: Entrance, standing: Standing, paths: Sequence[str], say: Callable[[str], None]) -> None:
    """For a job that has stopped. Afterwards it owes nothing that was asked for."""
    fetch_results(entrance, standing.job, paths, say)
    jobs = Jobs(entrance.folder)
    job = jobs.load(standing.job.number)
    jobs.save(replace(job, to_fetch=[], has_fetched_checkpoints=job.has_fetched_checkpoints or CHECKPOINTS in paths))


def require_nothing_to_lose(entrance: Entrance) -> None:
    standings = look(entrance, Jobs(entrance.folder).all())
    latest = {standing.job.checkpoints: standing for standing in standings if standing.job.bucket}
    for standing in standings:
        job, logs = standing.job, f"broker logs {entrance.name} {standing.job.number}"
        if not standing.has_stopped:
            raise Failed(f"Job {job.number} is not known to be over.")
        if job.to_fetch:
            raise Failed(
                f"{', '.join(job.to_fetch)} of job {job.number} is not home yet. `{logs} --fetch PATH` copies it."
            )
        is_in_doubt = standing.unsynced or standing.nodes_in("silent")
        if latest.get(job.checkpoints) is standing and is_in_doubt and not job.has_fetched_checkpoints:
            raise Failed(
                f"The last checkpoints of job {job.number} are not known to be in the bucket. "
                f"`{logs} --fetch {CHECKPOINTS}` copies them here."
            )


def _fetch_from_all(entrance: Entrance, job: Job, path: str, say: Callable[[str], None]) -> None:
    source, destination = _ends_of(job, path)
    at_home: set[tuple[str, str]] | None = None
    nodes = present_nodes(entrance, job)
    manifests = dict(zip(nodes, on_each(lambda node: remote_manifest(entrance.link, node, source), nodes), strict=True))
    for node, listed in manifests.items():
        if not isinstance(listed, dict) or (at_home is not None and at_home >= listed.items()):
            continue
        place = destination if at_home is None else destination.with_name(f"{destination.name}.{node}")
        place.parent.mkdir(parents=True, exist_ok=True)
        verified = fetch(entrance.link, node, source, place, progress=True)
        say(f"Fetched {path} from {node} to {place}: {len(verified)} file{'s' * (len(verified) != 1)}, verified.")
        at_home = (at_home or set()) | verified.items()
    for silence in (found for found in manifests.values() if isinstance(found, Unreachable)):
        raise silence
    if at_home is None:
        raise Failed(f"No node has {source if source.startswith('/') else f'~/{source}'}, so it was not fetched.")


def _ends_of(job: Job, path: str) -> tuple[str, Path]:
    """What lies outside the job's working folder comes into this folder, under its last name."""
    if path == CHECKPOINTS:
        return job.checkpoints, Path("checkpoints").absolute()
    given = PurePosixPath(path.removeprefix("~/"))
    if given.is_absolute() or path.startswith("~/"):
        return str(given), Path(given.name).absolute()
    return str(job.work / given), Path(given).absolute()
