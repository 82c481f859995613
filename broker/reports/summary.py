"""Adds charges up into a report, and says what in it is less than certain."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import ROUND_DOWN, Decimal

from broker.durations import in_hours
from broker.ledger.records import Cluster
from broker.ledger.servers import OWN, Adoption
from broker.reports.charges import Charge, charges, hourly_cost, unpriced
from broker.reports.own_use import UNPRICED, Use, known_sum, uses
from broker.reports.periods import Period
from pricing.money import Money, rounded
from pricing.names import suggest
from providers.clock import iso

CENT = Decimal("0.01")
NO_LABEL = "(none)"
GROUPINGS: dict[str, Callable[[Charge], str]] = {
    "cluster": lambda charge: charge.cluster.name,
    "cloud": lambda charge: charge.cluster.launch.account.cloud,
    "gpu": lambda charge: charge.run.node.gpu,
    "owner": lambda charge: charge.cluster.launch.owner,
    "day": lambda charge: charge.day.isoformat(),
}
_OWN_GROUPINGS: dict[str, Callable[[Use], str]] = {
    "cluster": lambda use: use.adoption.name,
    "cloud": lambda use: OWN,
    "gpu": lambda use: use.server.gpu or ("(unknown)" if use.server.gpus else NO_LABEL),
    "owner": lambda use: use.adoption.first.owner,
    "day": lambda use: use.day.isoformat(),
}


@dataclass(frozen=True)
class Row:
    key: str
    gpu_hours: Decimal
    cost: Decimal | None  # None if no part of it is known
    own_cost: Decimal | None  # the share of own servers, which no cloud bills
    unpriced: list[str]  # parts missing from `cost`
    inferred: bool  # a machine's end was not given by the cloud
    running: bool


@dataclass(frozen=True)
class Report:
    currency: str
    total: Decimal | None
    cloud_total: Decimal
    own_total: Decimal | None
    has_own_servers: bool
    complete: bool  # False when the true cost may be higher than `total`
    rows: list[Row]
    exchange_rates: list[str]
    warnings: list[str]


def summarise(
    clusters: Sequence[Cluster], period: Period, now: datetime, by: str, currency: str, own: Sequence[Adoption] = ()
) -> Report:
    by = by.strip().lower()
    label = by.removeprefix("label:")
    key_of = GROUPINGS.get(by, lambda charge: _folded(charge.cluster.launch.labels).get(label, NO_LABEL))
    grouped: dict[str, list[Charge]] = {}
    doubts: list[str] = []
    notes = list(_unknown_label(clusters, own, label)) if by not in GROUPINGS else []
    rates: set[str] = set()
    for cluster in clusters:
        found = list(charges(cluster, period, now, currency))
        for charge in found:
            grouped.setdefault(key_of(charge), []).append(charge)
        doubts += _doubts(cluster, found, period, now, currency)
        notes += _notes(cluster, found, period, currency)
        currencies = (price.currency for charge in found for price in charge.run.node.known_prices)
        rates.update(cluster.launch.rates.used(currencies, currency))

    own_key_of = _OWN_GROUPINGS.get(by, lambda use: _folded(use.roster.labels).get(label, NO_LABEL))
    used: dict[str, list[Use]] = {}
    for use in (use for adoption in own for use in uses(adoption, period, now, currency)):
        used.setdefault(own_key_of(use), []).append(use)
        if use.server.hourly:
            rates.update(use.roster.rates.used([use.server.hourly.currency], currency))
        else:
            doubts.append(f"{use.adoption.name}: the cost leaves out its own servers that have no `hourly`.")
    rows, warnings = _rows(grouped, used), list(dict.fromkeys(doubts + notes))
    total, own_total = known_sum([row.cost for row in rows]), known_sum([r.own_cost for r in rows if r.key in used])
    cloud_total = (total or Decimal(0)) - (own_total or Decimal(0))
    return Report(currency, total, cloud_total, own_total, bool(used), not doubts, rows, sorted(rates), warnings)


def _rows(grouped: Mapping[str, list[Charge]], used: Mapping[str, list[Use]]) -> list[Row]:
    """The two kinds of cost are rounded apart, so that own servers never move a cent of the clouds'."""
    keys = sorted({*grouped, *used})
    billed = to_cents([sum((charge.cost for charge in grouped.get(key, [])), Decimal(0)) for key in keys])
    own = to_cents([known_sum([use.cost for use in used.get(key, [])]) or Decimal(0) for key in keys])
    return [
        _row(key, grouped.get(key, []), used.get(key, []), cloud_cost, own_cost)
        for key, cloud_cost, own_cost in zip(keys, billed, own, strict=True)
    ]


def to_cents(amounts: Sequence[Decimal]) -> list[Decimal]:
    """Rounds so that the parts add up to the rounded whole, which makes every grouping agree on the total."""
    cents = [amount.quantize(CENT, ROUND_DOWN) for amount in amounts]
    # Ten places first: a third of an hour is inexact, and must not tip a half cent in one grouping only.
    whole = rounded(rounded(sum(amounts, Decimal(0)), 10))
    by_remainder = sorted(range(len(amounts)), key=lambda index: cents[index] - amounts[index])
    for index in by_remainder[: int((whole - sum(cents)) / CENT)]:
        cents[index] += CENT
    return cents


def _row(key: str, found: list[Charge], used: list[Use], billed: Decimal, own: Decimal) -> Row:
    is_known = known_sum([use.cost for use in used]) is not None
    return Row(
        key,
        rounded(sum([*(charge.gpu_hours for charge in found), *(use.gpu_hours for use in used)], Decimal(0)), 4),
        billed + own if found or is_known else None,
        own if is_known else None,
        unpriced(charge.run.node for charge in found) + [UNPRICED] * any(use.cost is None for use in used),
        inferred=any(charge.run.end and charge.run.end.inferred for charge in found),
        running=any(charge.run.end is None for charge in found) or any(not u.adoption.released_at for u in used),
    )


def _doubts(cluster: Cluster, found: list[Charge], period: Period, now: datetime, currency: str) -> Iterator[str]:
    """Reasons why the cluster may have cost more than the report shows."""
    launch = cluster.launch
    if parts := unpriced(charge.run.node for charge in found):
        yield f"{cluster.name}: the cost leaves out {' and '.join(parts)}, whose price in {launch.region} is unknown."
    unconfirmed = any(not run.overdue for run in cluster.open_runs)
    if unconfirmed and any(period.split_by_day(cluster.deadline, now)):
        yield (
            f"{cluster.name} is charged up to its deadline, {iso(cluster.deadline)}, and the cloud has not "
            "confirmed that it ended. It may still be billing."
        )
    for run in cluster.runs.values():
        if run.end and run.end.latest and (hours := in_hours(period.share_of(run.end.at, run.end.latest))):
            how = "outlived its deadline, and is charged until it was last seen"
            yield (
                f"{run.node.name} {how if run.overdue else 'was never seen to have its timer'}. It may have run on, "
                f"for up to {hourly_cost(cluster, [run.node], currency) * hours} more; check the cloud's bill."
            )
    timed, untimed = (_unseen_cost(cluster, period, until, currency) for until in (min(now, cluster.deadline), now))
    if untimed.amount:
        worst = f", or {untimed} if they had no timer" * (untimed != timed)
        yield (
            f"{cluster.name}: a launch did not finish, and whether {len(cluster.in_doubt)} of its machines ran is "
            f"unknown. They may add up to {timed}{worst}; check the cloud's bill."
        )


def _unseen_cost(cluster: Cluster, period: Period, until: datetime, currency: str) -> Money:
    least, total = timedelta(seconds=cluster.launch.minimum_charge_s), Decimal(0)
    for order in cluster.in_doubt:
        end = max(cluster.doubt_lasts_until(order, until), order.at + least)
        total += hourly_cost(cluster, [order.node], currency).amount * in_hours(period.share_of(order.at, end))
    return Money(total, currency)


def _notes(cluster: Cluster, found: list[Charge], period: Period, currency: str) -> Iterator[str]:
    if ends := [charge.run.end.at for charge in found if charge.run.end and charge.run.end.inferred]:
        yield (
            f"{cluster.name}: the end time is inferred. The cloud confirms that the machines are gone, and "
            f"not when, so they are charged until {iso(max(ends))}."
        )
    for run in cluster.runs.values():
        if run.end and run.end.earliest and (hours := in_hours(period.share_of(run.end.earliest, run.end.at))):
            yield (
                f"{run.node.name} was last seen at {iso(run.end.earliest)}. If it ended then, it cost "
                f"{hourly_cost(cluster, [run.node], currency) * hours} less; check the cloud's bill."
            )
    if any(charge.run.node.billing == "spot" for charge in found):
        yield f"{cluster.name}: spot machines are charged at their price at launch. The cloud's price moves."


def _folded(labels: Mapping[str, str]) -> dict[str, str]:
    """`Team` and `team` are one label."""
    return {key.lower(): value for key, value in labels.items()}


def _unknown_label(clusters: Sequence[Cluster], own: Sequence[Adoption], label: str) -> Iterator[str]:
    given = [cluster.launch.labels for cluster in clusters] + [r.labels for found in own for r in found.rosters]
    labels = sorted({key for each in given for key in _folded(each)})
    if given and label not in labels:
        yield f"No cluster has the label {label[:60]!r}. {suggest(label, [*GROUPINGS, *labels])}"
