"""The checkpoint folder: copied from the first node to the others before a start, and kept in step with a bucket."""

from __future__ import annotations

import os
import time
from collections.abc import Collection
from pathlib import Path
from typing import Any

from broker.jobs.agent.bucket import Bucket, Changed
from broker.jobs.agent.files import Problem, read_json, stamp, write_json
from broker.jobs.agent.wire import Line

_CHUNK, _SETTLING_S, _DRAFT, _WRITE_TEST = 4 * 2**20, 2, ".tmp", ".broker"


def listing(folder: Path) -> dict[str, list[int]]:
    """Each file's size and time, leaving out drafts. A link to a file counts as that file."""
    found = {}
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.endswith(_DRAFT)]
        for path in (Path(parent, name) for name in names if not name.endswith(_DRAFT)):
            mark = stamp(Path(os.path.realpath(path)))
            if mark and path.is_file():
                found[str(path.relative_to(folder))] = mark
    return found


def notes_of(folder: Path) -> Path:
    return folder.with_name(f".{folder.name}")


def send_newer(folder: Path, theirs: dict[str, list[int]], line: Line) -> None:
    ours = listing(folder)
    for name, (_, moment) in ours.items():
        if name not in theirs or theirs[name][1] < moment:
            with (folder / name).open("rb") as file:
                for data in iter(lambda: file.read(_CHUNK), b""):
                    line.send("piece", data)
            line.send("file", name=name, moment=moment)
    line.send("files", names=list(ours))


class Checkpoints:
    """For the one node that looks after this folder."""

    def __init__(self, folder: Path, bucket: Bucket | None) -> None:
        self._folder, self.bucket = folder, bucket
        self._record, self._draft = notes_of(folder) / "known", notes_of(folder) / "draft"
        # By name, for each file that is kept elsewhere too: its "stamp" then, and its "etag" in the bucket if any.
        self._known: dict[str, dict[str, Any]] = read_json(self._record, {})
        self._seen: set[str] = set()
        self._draft.write_bytes(b"")

    def take(self, message: dict[str, Any]) -> None:
        """One of the messages of `send_newer`."""
        if message["kind"] == "piece":
            with self._draft.open("ab") as draft:
                draft.write(message["data"])
        elif message["kind"] == "file":
            self._place(message["name"], message["moment"], etag=None)
        else:
            # A copy of what the first node no longer has would make this rank resume from another step.
            for name in set(self._known) - set(message["names"]):
                if self._known[name] == {"stamp": stamp(self._folder / name), "etag": None}:
                    (self._folder / name).unlink()
                    del self._known[name]
            write_json(self._record, self._known)

    def restore(self) -> int:
        """Returns how many files came. A bucket that cannot be written is found now, and not hours later."""
        if not self.bucket:
            return 0
        ours, count = listing(self._folder), 0
        stored = {entry.name: entry for entry in self.bucket.entries() if entry.name != _WRITE_TEST}
        self.bucket.put(_WRITE_TEST, b"")
        self._known = {name: note for name, note in self._known.items() if name in stored or not note["etag"]}
        for name, entry in stored.items():
            is_ours = self._known.get(name, {}).get("etag") == entry.etag
            if name not in ours or (not is_ours and entry.moment > ours[name][1]):
                self.bucket.download(entry, self._draft)
                self._place(name, entry.moment, entry.etag)
                count += 1
        self._seen = set(stored)
        return count

    def upload(self, unfinished: Collection[str], *, is_last: bool = False) -> int:
        """Oldest first, so that a file which names the latest checkpoint follows it. Returns how many went."""
        if not self.bucket:
            return 0
        ours, count, is_whole = listing(self._folder), 0, True
        self._seen |= set(ours)
        for name, mark in sorted(ours.items(), key=lambda item: item[1][1]):
            if self._known.get(name, {}).get("stamp") == mark:
                continue
            is_fresh = not is_last and 0 <= time.time() - mark[1] / 1e9 < _SETTLING_S
            try:
                if is_fresh or os.path.realpath(self._folder / name) in unfinished:
                    raise Changed(name)
                self._known[name] = {"stamp": mark, "etag": self.bucket.upload(name, self._folder / name)}
            except (Changed, FileNotFoundError):
                is_whole = False
                continue
            write_json(self._record, self._known)
            count += 1
        if count and is_whole:
            self._drop_replaced(self.bucket, set(ours))
        return count

    def _drop_replaced(self, bucket: Bucket, present: set[str]) -> None:
        """What the job deleted leaves the bucket, but only once something newer is there."""
        for name in self._seen - present:
            if self._known.get(name, {}).get("etag"):
                bucket.delete(name)
                del self._known[name]
                write_json(self._record, self._known)

    def _place(self, name: str, moment: int, etag: str | None) -> None:
        if {"", ".", ".."} & set(name.split("/")):
            raise Problem(f"{name!r} cannot be the name of a checkpoint's file")
        path = self._folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        os.utime(self._draft, ns=(moment, moment))
        self._draft.replace(path)
        self._draft.touch()
        self._known[name] = {"stamp": stamp(path), "etag": etag}
        write_json(self._record, self._known)
