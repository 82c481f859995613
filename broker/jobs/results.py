"""Brings a job's results home from every node that has any."""

from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath

from broker.clusters.entrances import Entrance
from broker.errors import Failed
from broker.jobs.records import Job
from broker.jobs.stopping import present_nodes
from broker.remote.transfer import fetch, remote_manifest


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


def _fetch_from_all(entrance: Entrance, job: Job, path: str, say: Callable[[str], None]) -> None:
    source, destination = _ends_of(job, path)
    at_home: set[tuple[str, str]] | None = None
    for node in present_nodes(entrance, job):
        listed = remote_manifest(entrance.link, node, source)
        if listed is None or (at_home is not None and at_home >= listed.items()):
            continue
        place = destination if at_home is None else destination.with_name(f"{destination.name}.{node}")
        place.parent.mkdir(parents=True, exist_ok=True)
        verified = fetch(entrance.link, node, source, place, progress=True)
        say(f"Fetched {path} from {node} to {place}: {len(verified)} file{'s' * (len(verified) != 1)}, verified.")
        at_home = (at_home or set()) | verified.items()
    if at_home is None:
        raise Failed(f"No node has {source if source.startswith('/') else f'~/{source}'}, so it was not fetched.")


def _ends_of(job: Job, path: str) -> tuple[str, Path]:
    """What lies outside the job's working folder comes into this folder, under its last name."""
    if path.rstrip("/") == "@checkpoints":
        return job.checkpoints, Path("checkpoints").absolute()
    given = PurePosixPath(path.removeprefix("~/"))
    if given.is_absolute() or path.startswith("~/"):
        return str(given), Path(given.name).absolute()
    return str(job.work / given), Path(given).absolute()
