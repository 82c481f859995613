"""`broker plan`."""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from broker.cli import options, output
from broker.cli.hosts_plan import describe_hosts, host_record
from broker.clusters.plan import Plan, PricedGroup
from broker.clusters.planning import make_plan
from broker.clusters.upkeep import catch_up
from broker.durations import format_duration, parse_ttl
from broker.errors import Misuse
from broker.home import load_catalog
from broker.hosts.fitness import refuse_unfit
from broker.hosts.reach import judge_networks
from broker.hosts.survey import Survey, survey
from broker.spec.cluster import ClusterSpec, load_cluster
from broker.workspace import open_workspace
from pricing.catalog import Catalog
from stacks.boot.plan import SCHEDULER_NAMES


def add_cluster_file(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", nargs="?", type=Path, default=Path("cluster.yaml"), help="default: cluster.yaml")
    parser.add_argument("--ttl", type=options.parsed_by(parse_ttl), help="such as 2h; wins over the file's")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_cluster_file(parser)
    options.add_format(parser)


def read_cluster_file(arguments: argparse.Namespace, catalog: Catalog) -> ClusterSpec:
    spec = load_cluster(arguments.file, catalog)
    if arguments.ttl and not spec.groups:
        raise Misuse("--ttl is for rented machines, and there are none. Your own servers have no deadline.")
    return spec


def run(arguments: argparse.Namespace) -> None:
    catalog = load_catalog()
    spec = read_cluster_file(arguments, catalog)
    with open_workspace(output.say, simulate=arguments.simulate) as workspace:
        catch_up(workspace)
        found = survey(workspace, catalog, spec) if spec.hosts else None
        plan = make_plan(workspace, catalog, spec, arguments.ttl) if spec.groups else None
    if plan and found:
        plan = replace(plan, warnings=plan.warnings + judge_networks(found, plan))
    _show(spec, plan, found, arguments.format)
    if found:
        refuse_unfit(found)


def _show(spec: ClusterSpec, plan: Plan | None, found: Survey | None, form: str) -> None:
    warnings = [*(plan.warnings if plan else []), *(found.warnings if found else [])]
    output.warn(warnings)
    whole = _record(plan) if plan else {"name": spec.name}
    groups = [_group_record(plan, group) for group in plan.groups] if plan else []
    hosts = [host_record(found, candidate) for candidate in found.candidates] if found else []
    if form == "json":
        output.show(output.as_json({**whole, "groups": groups, "hosts": hosts, "warnings": warnings}))
    elif form == "csv":
        records = [{**part, **whole} for part in [*groups, *hosts]]
        blank = {column: None for record in records for column in record}
        output.show(output.as_csv(list(blank), [blank | record for record in records]))
    else:
        parts = [describe(plan) if plan else "", describe_hosts(found) if found else ""]
        output.show("\n\n".join(filter(None, parts)))


def describe(plan: Plan) -> str:
    rows = [
        [
            group.name,
            f"{group.nodes}x {group.instance_type.name}",
            f"{group.nodes * group.instance_type.gpus}x {group.instance_type.gpu.name}",
            group.spec.billing,
            str(group.spec.disk_gb),
            output.amount(plan.in_currency(group.price * group.nodes)),
            group.price_source,
        ]
        for group in plan.groups
    ]
    headers = ["Group", "Machines", "GPUs", "Billing", ">Disk GB", f">{plan.currency}/h", "Price"]
    account = f", account {plan.account_id}" if plan.account_id else ""
    heading = f"{plan.spec.name}: {plan.account.cloud} {plan.region}{account}"
    return "\n\n".join([heading, output.table(headers, rows), output.wrapped("\n".join(_terms(plan)))])


def _terms(plan: Plan) -> Iterator[str]:
    unknown = f", plus {' and '.join(plan.unpriced)} at an unknown price" if plan.unpriced else ""
    yield f"Hourly:    {plan.per_hour}{unknown or ', with disks and addresses'}"
    if plan.listed_compute_per_hour.amount != plan.compute_per_hour.amount:
        yield f"Changed:   the machines were quoted at {plan.listed_compute_per_hour}, not {plan.compute_per_hour}"
    origin = f"from {plan.ttl_origin}" if plan.lifetime == plan.ttl else f"the least that {plan.account.cloud} allows"
    yield f"Lifetime:  {format_duration(plan.lifetime)} ({origin}); then the cloud ends it by itself"
    if plan.most_in_total is None:
        yield "At most:   unknown, since the spot price has no known ceiling. limits.max_hourly sets one."
    else:
        peak = f" if spot rises to {plan.most_per_hour} an hour" if any(g.is_spot for g in plan.groups) else ""
        yield f"At most:   {plan.most_in_total}{peak}{unknown}, before tax and outgoing traffic"
    limits = [limit.currency for limit in (plan.spec.limits.max_hourly, plan.spec.limits.budget) if limit]
    yield from (f"Rate:      {rate}" for rate in plan.rates.used(limits, plan.currency))
    yield from _guards(plan)
    sources = ", ".join("anywhere" if block == "0.0.0.0/0" else block for block in plan.spec.network.ssh_from)
    yield f"Open:      SSH with the cluster's key, from {sources}"
    if own := plan.spec.network.own:
        yield f"Network:   your {own.vpc} and {own.subnet}, which are never changed or deleted"
        if plan.spec.hosts:
            yield "Servers:   yours reach every port of the rented nodes, and are left running when those end"
    elif second := plan.spec.network.cluster_cidr:
        yield f"Network:   {plan.spec.network.cidr}, and {second} for the nodes' traffic among themselves"
    yield from _software(plan)


def _software(plan: Plan) -> Iterator[str]:
    spec = plan.spec
    branches = " and ".join(sorted({str(group.driver.branch) for group in plan.groups if group.driver}))
    version = f" {spec.kubernetes_version}" * (spec.scheduler == "kubernetes")
    parts = [
        f"NVIDIA driver {branches}" if branches else "the image's own driver",
        "Docker",
        SCHEDULER_NAMES.get(spec.scheduler, "") + version,
        spec.users and f"{len(spec.users)} user{'s' * (len(spec.users) > 1)}",
        spec.storage and f"{spec.storage} shared from the first node",
        (spec.setup.pip or spec.setup.conda) and "a Python environment",
        spec.setup.scripts and "your commands",
        spec.monitoring and "Prometheus and Grafana",
    ]
    yield f"Software:  {', '.join(str(part) for part in parts if part)}"
    preset = spec.mirrors.preset_for(mainland=plan.cloud.is_mainland(plan.region))
    if own := ", ".join(spec.mirrors.own):
        yield f"Mirrors:   your own for {own}; {preset} for any others"
    elif preset != "international":
        yield f"Mirrors:   {preset}"


def _guards(plan: Plan) -> Iterator[str]:
    """Nodes hold no cloud credentials, so whatever the cloud does not enforce needs a watcher."""
    holding, watched = _limits_by_enforcer(plan)
    backstop = "also ends its billing" if plan.cloud.poweroff_ends_billing else "only powers it off, and it bills on"
    yield f"Unwatched: {', '.join(holding)}: kept with this computer off. A node's own timer {backstop}."
    if watched:
        idle = f" (after {format_duration(limit)})" if (limit := plan.spec.limits.idle) else ""
        needs = " and ".join(name + idle * (name == "idle") for name in watched)
        yield f"Watched:   {needs}: only while `broker reap --watch` runs"
    if plan.groups[0].spec.billing != plan.spec.groups[0].billing:
        yield "Spot:      the first node is on demand, since it holds the scheduler. `first_node: spot` changes that."


def _limits_by_enforcer(plan: Plan) -> tuple[list[str], list[str]]:
    limits, has_spot = plan.spec.limits, any(group.is_spot for group in plan.groups)
    holding = ["ttl", *["max_hourly"] * bool(limits.max_hourly), *["budget"] * bool(limits.budget)]
    return holding, ["idle"] * bool(limits.idle) + ["spot replacement"] * has_spot


def _record(plan: Plan) -> output.Record:
    most, (holding, watched) = plan.most_in_total, _limits_by_enforcer(plan)
    return {
        "name": plan.spec.name,
        "cloud": plan.account.cloud,
        "site": plan.account.site,
        "region": plan.region,
        "ttl_seconds": int(plan.ttl.total_seconds()),
        "ttl_origin": plan.ttl_origin,
        "lifetime_seconds": int(plan.lifetime.total_seconds()),
        "currency": plan.currency,
        "per_hour": output.exact(plan.per_hour.amount),
        "max_cost": output.exact(most.amount if most and not plan.unpriced else None, 2),
        "max_cost_at_least": output.exact(most.amount if most else None, 2),
        "unpriced": plan.unpriced,
        "holds_unwatched": holding,
        "needs_watcher": [name.replace(" ", "_") for name in watched],
        "checked_with_cloud": plan.placement is not None,
    }


def _group_record(plan: Plan, group: PricedGroup) -> output.Record:
    bid = plan.spot_bid(group)
    return {
        "group": group.name,
        "instance_type": group.instance_type.name,
        "nodes": group.nodes,
        "gpu": group.instance_type.gpu.name,
        "gpus": group.nodes * group.instance_type.gpus,
        "billing": group.spec.billing,
        "disk_gb": group.spec.disk_gb,
        "compute_per_hour": output.exact(plan.in_currency(group.price * group.nodes)),
        "spot_bid_per_node": output.exact(bid.amount if bid else None, 6),
        "price_source": group.price_source,
    }
