"""What the use of own servers comes to, at the `hourly` that the cluster file gave at the time. No cloud bills it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal

from broker.durations import in_hours
from broker.ledger.servers import Adoption, OwnServer, Roster
from broker.reports.periods import Period
from pricing.money import Money

UNPRICED = "own servers"


@dataclass(frozen=True)
class Use:
    """One server on one day. `cost` is None without an `hourly`."""

    adoption: Adoption
    roster: Roster
    server: OwnServer
    day: date
    gpu_hours: Decimal
    cost: Decimal | None


def uses(adoption: Adoption, period: Period, now: datetime, currency: str) -> Iterator[Use]:
    for roster, end in adoption.stretches(now):
        for day, length in period.split_by_day(roster.at, end):
            for server, hours in ((server, in_hours(length)) for server in roster.servers):
                cost = hours * roster.rates.convert(server.hourly, currency) if server.hourly else None
                yield Use(adoption, roster, server, day, hours * server.gpus, cost)


def known_sum(costs: Sequence[Decimal | None]) -> Decimal | None:
    """Of those that are known. None if there are some, and none is."""
    known = [cost for cost in costs if cost is not None]
    return None if costs and not known else sum(known, Decimal(0))


def currency_of(adoption: Adoption) -> str | None:
    return next((price.currency for price in _prices(adoption) if price), None)


def is_partly_unpriced(adoption: Adoption) -> bool:
    return None in _prices(adoption)


def own_per_hour(adoption: Adoption, currency: str) -> Money | None:
    known = [server.hourly for server in adoption.servers if server.hourly]
    return adoption.roster.rates.total([] if adoption.released_at else known, currency) if known else None


def own_spent(adoption: Adoption, now: datetime, currency: str) -> Money | None:
    total = sum((use.cost or Decimal(0) for use in uses(adoption, Period(), now, currency)), Decimal(0))
    return Money(total, currency) if currency_of(adoption) else None


def _prices(adoption: Adoption) -> list[Money | None]:
    return [server.hourly for roster in adoption.rosters for server in roster.servers]
