"""One command at a time starts a job. The system frees the lock when its holder dies."""

from filelock import FileLock, Timeout

from broker.clusters.entrances import Entrance
from broker.jobs.records import Jobs


def starting(entrance: Entrance, number: int) -> FileLock:
    return FileLock(Jobs(entrance.folder).folder(number) / "lock")


def is_held(entrance: Entrance, number: int) -> bool:
    try:
        with starting(entrance, number).acquire(timeout=0):
            return False
    except Timeout:
        return True
