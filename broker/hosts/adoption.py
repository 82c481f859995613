"""Takes surveyed servers into a cluster, and releases them. The caller holds the lock of the cluster's name."""

import shutil

from broker.clusters import ssh_hosts
from broker.hosts.fitness import account_uid
from broker.hosts.installing import members_of, withdraw
from broker.hosts.papers import ADMIN_CONFIG, WORK_CONFIG, Papers, load_papers, save_papers
from broker.hosts.routes import KNOWN_HOSTS, write_config
from broker.hosts.survey import Survey
from broker.hosts.visits import write_keys
from broker.ledger.servers import Adoption, ServersAdopted, ServersChanged, ServersMilestone
from broker.workspace import Workspace
from pricing.rates import Rates
from providers.cluster_ids import new_cluster_id
from stacks.boot.keys import new_cluster_keys
from stacks.boot.plan import ACCOUNT


def papers_for(workspace: Workspace, survey: Survey) -> Papers:
    """For a cluster with nothing rented. A rehearsal installs nothing, and so needs no keys."""
    if not survey.spec.provision or workspace.simulated:
        return Papers(survey.spec.source)
    before = load_papers(workspace.cluster_folder(survey.earlier.id)) if survey.earlier else Papers(None)
    members = members_of(survey, before.members)
    return Papers(survey.spec.source, before.keys or new_cluster_keys(), account_uid(survey), members)


def adopt(workspace: Workspace, survey: Survey, papers: Papers, rates: Rates, rented_id: str | None = None) -> Adoption:
    """Records them, and writes the ways in. It installs nothing yet."""
    spec, earlier, now = survey.spec, survey.earlier, workspace.clock.now()
    cluster_id = earlier.id if earlier else new_cluster_id(now)
    folder = workspace.cluster_folder(cluster_id)
    folder.mkdir(mode=0o700, exist_ok=True)
    if earlier:
        withdraw(workspace, earlier, survey.leaving)
    write_keys(folder / KNOWN_HOSTS, survey.host_keys)
    routes = {candidate.server.name: candidate.route for candidate in survey.candidates}
    write_config(folder / ADMIN_CONFIG, routes)
    if papers.keys:
        (key := folder / "id_cluster").touch(mode=0o600)
        key.write_text(papers.keys.login.private)
        routes = {name: route.as_account(ACCOUNT, key) for name, route in routes.items()}
    write_config(folder / WORK_CONFIG, routes)
    save_papers(folder, papers)
    roster = ServersChanged(cluster_id=cluster_id, at=now, servers=survey.servers, labels=spec.labels, rates=rates)
    if not earlier:
        first = roster.model_dump(exclude={"kind"})
        workspace.ledger.append(
            ServersAdopted(
                **first, name=spec.name, owner=workspace.owner, installs=bool(papers.keys), rented_id=rented_id
            )
        )
    elif not survey.is_as_recorded:
        workspace.ledger.append(roster)
    return workspace.ledger.adoption(cluster_id)


def release(workspace: Workspace, adoption: Adoption) -> Adoption:
    withdraw(workspace, adoption, adoption.servers)
    workspace.ledger.append(ServersMilestone(cluster_id=adoption.id, at=workspace.clock.now(), kind="servers-released"))
    ssh_hosts.withdraw(workspace, adoption.name)
    shutil.rmtree(workspace.cluster_folder(adoption.id), ignore_errors=True)
    return workspace.ledger.adoption(adoption.id)
