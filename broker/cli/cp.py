"""`broker cp`."""

import argparse
import os
import posixpath
import re
from dataclasses import dataclass
from pathlib import Path

from broker.cli import output
from broker.cli.tunnel import add_node, find_node
from broker.clusters.entrances import Entrance
from broker.errors import Failed, Misuse
from broker.remote.calls import call
from broker.remote.copying import receiving, sending
from broker.remote.copying.entries import Tree
from broker.remote.link import Link, on_each
from broker.remote.progress import Progress, in_units
from broker.remote.routes import Download, Upload
from broker.remote.transfer import copy

_REMOTE = re.compile(r"([a-z][a-z0-9-]*)?:(.*)", re.DOTALL)
_FORMS = "broker cp FILE... NAME:PATH\n       broker cp NAME:PATH... DEST"
_AGAIN = "The same command goes on from where this one stopped."


@dataclass(frozen=True)
class Request:
    name: str
    sources: list[str]
    destination: str
    is_upload: bool

    def is_into(self, name: str, count: int) -> bool:
        """Whether the destination is a folder that is to hold the copy, rather than the copy itself."""
        return count > 1 or not name or posixpath.basename(self.destination) in ("", ".", "..", "~")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = f"{_FORMS}\n       broker cp NAME FILE... :PATH\n       broker cp NAME :PATH... DEST"
    parser.epilog = "NAME is a cluster's or a node's. PATH starts at the node's home. Folders are copied whole."
    parser.add_argument("paths", nargs="+", metavar="PATH", help="what to copy, and last, where to")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--all", action="store_true", help="upload to every node")
    add_node(where)


def run(arguments: argparse.Namespace) -> None:
    request = parse(arguments.paths)
    if arguments.all and not request.is_upload:
        raise Misuse("--all is for uploads, since the nodes' files would overwrite each other here. Use --node.")
    if request.is_upload and (missing := [path for path in request.sources if not Path(path).exists()]):
        raise Misuse(f"{missing[0]!r} does not exist on this computer.")
    arguments.name = request.name
    entrance, chosen = find_node(arguments)
    try:
        if request.is_upload:
            _upload(
                entrance, [n.name for n in entrance.nodes] if arguments.all else [entrance.node(chosen).name], request
            )
        else:
            _download(entrance.link, entrance.node(chosen).name, request)
    except KeyboardInterrupt:
        raise Failed(f"Interrupted. {_AGAIN}") from None


def parse(words: list[str]) -> Request:
    name = None
    if any(word.startswith(":") for word in words) and not words[0].startswith(":") and len(words) > 2:
        name, *words = words
    found = [_REMOTE.fullmatch(word) for word in words]
    names = {match[1] or name for match in found if match}
    is_upload = bool(found[-1])
    if len(words) < 2 or "" in words or None in names or any(bool(match) == is_upload for match in found[:-1]):
        raise Misuse(
            "Either the sources or the destination must be on a node, as in `broker cp data bert:` or "
            "`broker cp bert:results .`. Write a local name that has a colon as ./NAME."
        )
    if len((names | {name}) - {None}) > 1:
        raise Misuse("One command copies from one node. Run it once for each.")
    *sources, destination = (match[2] if match else word for match, word in zip(found, words, strict=True))
    return Request(str(names.pop()), sources, destination, is_upload)


def _upload(entrance: Entrance, nodes: list[str], request: Request) -> None:
    link, names = entrance.link, _names(request.sources)

    def to(node: str) -> list[tuple[str, Tree]] | Failed:
        try:
            entrance.node(node)
            return [(f"{node}:{place}", tree) for place, tree in (send(node, *pair) for pair in names.items())]
        except Failed as error:
            return error

    def send(node: str, source: str, name: str) -> tuple[str, Tree]:
        is_folder, into = Path(source).is_dir(), request.is_into(name, len(names))
        place = call(link, node, receiving.choose_place, request.destination, name, is_folder=is_folder, into=into)
        tree = copy(Upload(link, node), str(Path(source).absolute()), place, progress)
        if is_folder and not into:
            call(link, node, receiving.finish, place, name)
        return place, tree

    with Progress(shown=True) as progress:
        results = on_each(to, nodes) if len(nodes) > 1 else [to(nodes[0])]
    for place, tree in (done for result in results if not isinstance(result, Failed) for done in result):
        _report(place, tree)
    if failures := [str(result) for result in results if isinstance(result, Failed)]:
        raise Failed("\n".join([*failures, _AGAIN]))


def _download(link: Link, node: str, request: Request) -> None:
    folders: dict[str, bool] = {}
    names: dict[str, str] = {}
    for source in request.sources:
        if not (found := call(link, node, sending.matches, source)):
            raise Failed(f"{source!r} does not exist on {node}.")
        folders |= found
        names |= {path: "" for path in found if _is_contents(source)}
    names = _names(list(folders), names)
    for source, name in names.items():
        into, destination = request.is_into(name, len(names)), str(Path(request.destination).absolute())
        place = receiving.choose_place(destination, name, is_folder=folders[source], into=into)
        try:
            with Progress(shown=True) as progress:
                tree = copy(Download(link, node), source, place, progress)
        except Failed as error:
            raise Failed(f"{error}\n{_AGAIN}") from None
        receiving.finish(place, name)
        _report(os.path.relpath(place) if not Path(request.destination).is_absolute() else place, tree)


def _is_contents(source: str) -> bool:
    return posixpath.basename(source.rstrip("/")) in ("", ".", "..", "~")


def _names(sources: list[str], given: dict[str, str] | None = None) -> dict[str, str]:
    """What each is called at the destination. As with cp, `folder/.` stands for the folder's contents."""
    names = {path: "" if _is_contents(path) else posixpath.basename(path.rstrip("/")) for path in sources} | (
        given or {}
    )
    listed = list(names.values())
    if twice := [name for name in listed if name and listed.count(name) > 1]:
        raise Misuse(f"Two of the sources are named {twice[0]!r}, and one would overwrite the other.")
    return names


def _report(place: str, tree: Tree) -> None:
    if left_out := tree["left_out"]:
        shown = ", ".join(map(repr, left_out[:3])) + f" and {len(left_out) - 3:,} more" * (len(left_out) > 3)
        output.warn([f"Sockets, pipes and links to nothing are left out: {shown}."])
    count, size = len(tree["files"]), sum(file["size"] for file in tree["files"].values())
    output.show(
        f"{place if place.isprintable() else repr(place)}: {count:,} file{'s' * (count != 1)}, {in_units(size)}, verified"
    )
