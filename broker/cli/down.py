"""`broker down`."""

import argparse
from contextlib import suppress

from broker.cli import output
from broker.cli.confirm import add_yes, confirm
from broker.cli.hosts_down import find_work, stop_work
from broker.clusters.exposure import answering_for
from broker.clusters.locks import changing
from broker.clusters.namesakes import named
from broker.clusters.teardown import tear_down
from broker.clusters.upkeep import catch_up
from broker.errors import Failed
from broker.hosts.adoption import release, release_again, unreleased
from broker.ledger.records import Cluster
from broker.ledger.servers import Adoption
from broker.reports.charges import spent, unpriced
from broker.reports.own_use import currency_of, is_partly_unpriced, own_spent
from broker.workspace import Workspace, open_workspace
from stacks.boot.plan import ACCOUNT


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", help="the cluster's name")
    add_yes(parser, "do not ask")


def run(arguments: argparse.Namespace) -> None:
    with open_workspace(output.say, simulate=arguments.simulate) as workspace:
        try:
            with answering_for(workspace, arguments.name):
                named(workspace, arguments.name)  # before the name becomes a lock's
                _end(workspace, arguments.name, is_agreed=arguments.yes)
        finally:
            with suppress(Failed):  # that would hide how this cluster fared
                catch_up(workspace, besides=arguments.name)


def _end(workspace: Workspace, name: str, *, is_agreed: bool) -> None:
    with changing(workspace, name):
        work = find_work(workspace, name)
        # Newest first, since only that one can be billing.
        clusters = [cluster for cluster in reversed(named(workspace, name)) if not cluster.reached("removed")]
        held = workspace.ledger.held(name)
        earlier = [one for one in workspace.ledger.adoptions() if one.name == name and unreleased(workspace, one)]
        stops = work.notice if work else ""
        if not clusters and not held and not earlier:
            output.show(f"{name} is already gone.")
        elif not is_agreed and not all(cluster.reached("ended") for cluster in clusters):
            own = " Your own servers are only released." * bool(held)
            confirm(f"End {name}, and delete everything on its {'rented ' * bool(held)}disks?{own}{stops}")
        elif not is_agreed and held:
            confirm(f"Release the servers of {name}? They stay on, and keep their data.{stops}")
        if work:
            stop_work(workspace, work)
        if clusters:
            _end_rented(workspace, name, clusters)
        for adoption in earlier:
            release_again(workspace, adoption)
        if held:
            _release(workspace, held)
        _fail_if_unreleased(workspace, [*earlier, *([held] if held else [])])
        if earlier and not held:
            output.show(f"The remaining servers of {name} are released.")


def _fail_if_unreleased(workspace: Workspace, adoptions: list[Adoption]) -> None:
    problems = [
        f"Not released: {', '.join(f'{server.name} ({server.address})' for server in left)}. The cluster's keys, sudo "
        f"and services may remain there. Run `{workspace.command(f'down {adoption.name}')}` to try again. If a server "
        f"is gone for good, delete {workspace.cluster_folder(adoption.id)} to give up."
        for adoption in adoptions
        if (left := unreleased(workspace, adoption))
    ]
    if problems:
        raise Failed("\n".join(problems))


def _release(workspace: Workspace, adoption: Adoption) -> None:
    adoption = release(workspace, adoption)
    lines = [f"The servers of {adoption.name} are released. They stay on, and nothing on them was wiped."]
    if unreleased(workspace, adoption):
        lines = [f"{adoption.name} has ended. Its servers stay on, and nothing on them was wiped."]
    elif adoption.first.installs:
        lines.append(
            "The cluster's services are stopped and its keys withdrawn. The driver, Docker and "
            f"other packages stay installed. So do the accounts, with their homes, such as /home/{ACCOUNT}."
        )
    if cost := own_spent(adoption, workspace.clock.now(), currency_of(adoption) or "USD"):
        lines.append(f"Their use comes to {cost}{', plus those with no `hourly`' * is_partly_unpriced(adoption)}.")
    output.show(output.wrapped("\n".join(lines)))


def _end_rented(workspace: Workspace, name: str, clusters: list[Cluster]) -> None:
    output.say(f"Ending {name}:")
    latest, *_ = [tear_down(workspace, cluster, "down") for cluster in clusters]
    unknown = unpriced(run.node for run in latest.runs.values())
    unknown += ["any machines that a launch did not live to record"] * bool(latest.in_doubt)
    plus = output.plus(unknown)
    cost = spent(latest, workspace.clock.now())
    output.show(output.wrapped(f"{name} is gone: the cloud lists nothing of it. It cost {cost}{plus}."))
