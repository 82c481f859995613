"""`broker up` for a cluster file's own servers."""

from broker.cli import output
from broker.cli.confirm import confirm
from broker.cli.hosts_plan import describe_hosts
from broker.clusters.observe import Sighting
from broker.errors import Misuse
from broker.hosts.adoption import adopt
from broker.hosts.papers import load_papers
from broker.hosts.survey import Survey, survey
from broker.spec.cluster import ClusterSpec
from broker.workspace import Workspace
from pricing.catalog import Catalog


def refuse_other_kind(workspace: Workspace, spec: ClusterSpec, rented: Sighting | None) -> None:
    """A name belongs to one cluster at a time, whether that is rented or not."""
    advice = f"Run `{workspace.command(f'down {spec.name}')}` first, or choose another name."
    if rented and not spec.groups:
        raise Misuse(f"{spec.name} is the name of a rented cluster that has not ended. {advice}")
    held = workspace.ledger.held(spec.name)
    if held and load_papers(workspace.cluster_folder(held.id)).spec.digest != spec.digest:
        changeable = "sizes and limits" if held.first.rented_id else "`hosts` and `labels`"
        raise Misuse(
            f"{spec.name} has servers of your own, from a file that asked for something else. Only {changeable} can "
            f"change. {advice}"
        )


def bring_up(workspace: Workspace, catalog: Catalog, spec: ClusterSpec, *, is_agreed: bool) -> None:
    """For a cluster with nothing rented."""
    found = survey(workspace, catalog, spec)
    agree_to(found, is_agreed=is_agreed)
    adoption = adopt(workspace, found, catalog.rates)
    count, gpus = len(adoption.servers), sum(server.gpus for server in adoption.servers)
    state = "ready" if len(found.seen) == count else "up, though not every server answers"
    output.show(
        f"{spec.name} is {state}, with {count} server{'s' * (count > 1)} of your own and {gpus} GPU{'s' * (gpus != 1)}."
        f"\nLog in:      {workspace.command(f'ssh {spec.name}')}"
        f"\nRelease it:  {workspace.command(f'down {spec.name}')}"
    )


def agree_to(found: Survey, *, is_agreed: bool) -> None:
    output.warn(found.warnings)
    if found.is_as_recorded and not found.new_keys:
        output.say(f"{found.spec.name} already has the servers that the file names.")
        return
    output.say(describe_hosts(found) + "\n")
    if not is_agreed:
        confirm(f"{'Trust the new keys, and use' if found.new_keys else 'Use'} these servers?")
