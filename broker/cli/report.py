"""`broker report`."""

import argparse
from datetime import UTC
from decimal import Decimal
from pathlib import Path

from broker.cli import options, output
from broker.clusters.upkeep import check_all
from broker.errors import Misuse
from broker.reports.own_use import UNPRICED
from broker.reports.periods import Period, parse_day, parse_month, parse_zone
from broker.reports.summary import Report, Row, summarise
from broker.workspace import open_workspace
from pricing.money import rounded

_CSV_COLUMNS = ("key", "gpu_hours", "cost", "currency", "unpriced", "inferred", "running", "own_cost")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, day = parser.add_argument, options.parsed_by(parse_day)
    add("--month", type=options.parsed_by(parse_month), help="such as 2026-12 (default: all time)")
    add("--from", dest="first_day", type=day, metavar="DATE", help="the first day, such as 2026-12-01")
    add("--to", dest="last_day", type=day, metavar="DATE", help="the last day, which is included")
    add("--by", default="cluster", help="cluster (default), cloud, gpu, owner, day, or the name of a label")
    add("--timezone", type=options.parsed_by(parse_zone), default=UTC, help="where days begin (default: UTC)")
    options.add_currency(parser)
    add("--format", choices=("table", "json", "csv"), help="default: table, or what the name of --output says")
    add("--output", type=Path, metavar="FILE", help="write to this file instead")


def run(arguments: argparse.Namespace) -> None:
    if arguments.month and (arguments.first_day or arguments.last_day):
        raise Misuse("Give either --month, or --from and --to.")
    if not arguments.by.strip():
        raise Misuse("--by is empty. Give cluster, cloud, gpu, owner, day or a label.")
    arguments.format = arguments.format or _format_of(arguments.output)
    first_day, last_day = arguments.month or (arguments.first_day, arguments.last_day)
    period = Period(first_day, last_day, arguments.timezone)
    with open_workspace(output.say, simulate=arguments.simulate) as workspace:
        sightings = check_all(workspace, workspace.ledger.clusters())
        now, own = workspace.clock.now(), workspace.ledger.adoptions()
    report = summarise([s.cluster for s in sightings], period, now, arguments.by, arguments.currency, own)
    unchecked = [f"{s.cluster.name} is reported as last recorded. {s.problem}." for s in sightings if s.problem]
    warnings = unchecked + report.warnings
    output.warn(warnings)

    records = [_record(row, report.currency) for row in report.rows]
    if arguments.format == "json":
        text = output.as_json(
            {
                "currency": report.currency,
                "total": output.exact(report.total, 2),
                "cloud_total": output.exact(report.cloud_total, 2),
                "own_total": output.exact(report.own_total, 2),
                "complete": report.complete,
                "simulated": arguments.simulate,
                "by": arguments.by,
                "from": first_day and first_day.isoformat(),
                "to": last_day and last_day.isoformat(),
                "timezone": str(period.zone),
                "rows": records,
                "exchange_rates": report.exchange_rates,
                "warnings": warnings,
            }
        )
    elif arguments.format == "csv":
        text = output.as_csv(_CSV_COLUMNS, records)
        for rate in report.exchange_rates:
            output.say(f"Converted at {rate}.")
    else:
        text = _table(report, period, arguments.by, simulated=arguments.simulate)
    _deliver(text, arguments.output, is_csv=arguments.format == "csv")


def _format_of(path: Path | None) -> str:
    suffix = path.suffix.lower() if path else ""
    if suffix not in ("", ".txt", ".csv", ".json"):
        raise Misuse(f"A {suffix} file cannot be written. End its name in .csv, .json or .txt, or pass --format.")
    return suffix[1:] if suffix in (".csv", ".json") else "table"


def _deliver(text: str, path: Path | None, *, is_csv: bool) -> None:
    if path is None:
        output.show(text)
        return
    try:
        # Excel reads a CSV file as UTF-8 only when it starts with a byte-order mark.
        path.write_text(text + "\n", encoding="utf-8-sig" if is_csv else "utf-8")
    except OSError as error:
        raise Misuse(f"Cannot write {path}: {error.strerror}.") from None
    output.say(f"Wrote {path}.")


def _record(row: Row, currency: str) -> output.Record:
    return {
        "key": row.key,
        "gpu_hours": output.number(row.gpu_hours),
        "cost": output.exact(row.cost, 2),
        "currency": currency,
        "unpriced": row.unpriced,
        "inferred": row.inferred,
        "running": row.running,
        "own_cost": output.exact(row.own_cost, 2),
    }


def _table(report: Report, period: Period, by: str, *, simulated: bool) -> str:
    def line(key: str, gpu_hours: Decimal, cost: Decimal | None, own: Decimal | None, notes: list[str]) -> list[str]:
        share = [output.amount(own)] * report.has_own_servers
        return [key, f"{rounded(gpu_hours):,f}", output.amount(cost), *share, ", ".join(notes)]

    rows = [line(row.key, row.gpu_hours, row.cost, row.own_cost, _notes(row)) for row in report.rows]
    gpu_hours = sum((row.gpu_hours for row in report.rows), Decimal(0))
    doubt = [] if report.complete else ["at least; see the warnings"]
    rows.append(line("Total", gpu_hours, report.total, report.own_total, doubt))
    headers = [
        by[:1].upper() + by[1:],
        ">GPU-hours",
        f">{report.currency}",
        *[">Of it, own"] * report.has_own_servers,
        "Notes",
    ]
    notes = ["Priced as at each launch, before tax and outgoing traffic. The cloud's bill has the last word."]
    notes += ["Own servers count at their `hourly`, and no cloud bills that."] * report.has_own_servers
    notes += [f"Converted at {rate}." for rate in report.exchange_rates]
    heading = f"{'Simulated cost' if simulated else 'Cost'}, {period}"
    return "\n\n".join([heading, output.table(headers, rows), "\n".join(notes)])


def _notes(row: Row) -> list[str]:
    parts = ["servers that have no hourly" if part == UNPRICED else part for part in row.unpriced]
    missing = [f"without {' and '.join(parts)}"] if parts else []
    return ["not ended"] * row.running + ["end inferred"] * row.inferred + missing
