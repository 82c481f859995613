"""What a scheduler is told of a job, and what it must be able to say."""

from dataclasses import dataclass
from typing import Protocol

from broker.jobs.records import Job


@dataclass(frozen=True)
class Submission:
    """Paths are absolute. It holds nothing secret."""

    job: Job
    program: str
    folder: str
    mounts: list[str]
    variables: dict[str, str]  # those that are the same on every node
    gpus: int  # on each node
    uid: int
    gid: int
    machine: str  # as uname says
    deadline_file: str | None


@dataclass(frozen=True)
class Waiting:
    reason: str
    lacks_image: bool = False


class Scheduler(Protocol):
    """The commands are lines of shell for the first node."""

    runs_images: bool  # otherwise the agent does, with Docker
    gathering_s: int | None  # how far apart its ranks can start
    submit_command: str  # reads the document

    def document(self, submission: Submission) -> str: ...

    def queue_command(self, job: Job) -> str: ...

    def waiting(self, output: str) -> Waiting | None:
        """From the output of `queue_command`. None if the scheduler will never start what it has not yet."""

    def withdraw_command(self, job: Job) -> str: ...


def label_of(job: Job) -> str:
    return f"broker-{job.number}-{job.start[:6]}"
