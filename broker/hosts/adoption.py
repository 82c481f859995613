"""Takes surveyed servers into a cluster, and releases them. The caller holds the lock of the cluster's name."""

import shutil

from broker.hosts.papers import ADMIN_CONFIG, WORK_CONFIG, Papers, save_papers
from broker.hosts.routes import KNOWN_HOSTS, write_config
from broker.hosts.survey import Survey
from broker.hosts.visits import write_keys
from broker.ledger.servers import Adoption, ServersAdopted, ServersChanged, ServersMilestone
from broker.workspace import Workspace
from pricing.rates import Rates
from providers.cluster_ids import new_cluster_id


def adopt(workspace: Workspace, survey: Survey, rates: Rates) -> Adoption:
    spec, earlier, now = survey.spec, survey.earlier, workspace.clock.now()
    cluster_id = earlier.id if earlier else new_cluster_id(now)
    folder = workspace.cluster_folder(cluster_id)
    folder.mkdir(mode=0o700, exist_ok=True)
    write_keys(folder / KNOWN_HOSTS, survey.host_keys)
    routes = {candidate.server.name: candidate.route for candidate in survey.candidates}
    write_config(folder / ADMIN_CONFIG, routes)
    write_config(folder / WORK_CONFIG, routes)
    save_papers(folder, Papers(spec.source))
    roster = ServersChanged(cluster_id=cluster_id, at=now, servers=survey.servers, labels=spec.labels, rates=rates)
    if not earlier:
        first = roster.model_dump(exclude={"kind"})
        workspace.ledger.append(ServersAdopted(**first, name=spec.name, owner=workspace.owner, installs=False))
    elif not survey.is_as_recorded:
        workspace.ledger.append(roster)
    return workspace.ledger.adoption(cluster_id)


def release(workspace: Workspace, adoption: Adoption) -> Adoption:
    workspace.ledger.append(ServersMilestone(cluster_id=adoption.id, at=workspace.clock.now(), kind="servers-released"))
    shutil.rmtree(workspace.cluster_folder(adoption.id), ignore_errors=True)
    return workspace.ledger.adoption(adoption.id)
