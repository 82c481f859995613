"""Judges each GPU's rate of matrix products against its maker's figure, and against its peers."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from statistics import median

from broker.health.cards import Card, identify
from broker.health.facts import Facts, Trial, one_line
from broker.health.findings import REPLACE, Finding, Result, known_fix, worst
from pricing.gpus import Gpu

# Shares of the maker's figure under which to warn, and to fail. docs/check.md has the measurements behind them.
_SHARES = {"H100": (0.50, 0.40), "H200": (0.50, 0.40)}
_UNMEASURED_SHARES = (0.30, 0.0)
_SHARES_OF_PEERS = (0.90, 0.80)
_BLACKWELL = 10  # reaches its figure only with instructions that our own kernel lacks
_SLOW = "A job waits for its slowest GPU. Measure again, and if it stays slow, have the machine replaced."


@dataclass(frozen=True)
class _Rate:
    tflops: float
    precision: str | None
    through: str
    card: Card

    @property
    def kind(self) -> tuple[object, ...]:
        return self.card.name, self.precision, self.through


def judge_speed(nodes: Mapping[str, Facts], known: Mapping[str, Gpu]) -> Iterator[tuple[str, Finding]]:
    outcomes = [(node, _rate(facts, card)) for node, facts in nodes.items() for card in facts.cards]
    rates = [rate for _, rate in outcomes if isinstance(rate, _Rate)]
    for node, outcome in outcomes:
        if isinstance(outcome, Finding):
            yield node, outcome
        else:
            peers = [rate.tflops for rate in rates if rate is not outcome and rate.kind == outcome.kind]
            yield node, _compare(outcome, identify(outcome.card, known.values()), peers)


def _rate(facts: Facts, card: Card) -> _Rate | Finding:
    def without(result: Result, reason: str, fix: str | None = None) -> Finding:
        return Finding("matmul", result, f"GPU {card.index}: {reason}", fix, card.index)

    trial: Trial | None = facts.rates.get(card.index)
    if not card.is_free:
        return without("unknown", "Not measured, since it is busy, or its use cannot be read.")
    if trial is None:
        return without("unknown", "Not measured, since no kernel runs on it.")
    if any((seen.programs or 0) > 1 for seen in facts.sightings(card)):
        return without("unknown", "Not trusted, since another program used it meanwhile.")
    if trial.error or trial.is_right is False:
        error = one_line(trial.error or "the result was wrong")
        return without("failed", f"It fails under load: {error}.", known_fix(error) or REPLACE)
    if not trial.tflops:
        return without("unknown", "Not measured: a card without tensor cores needs PyTorch for that.")
    return _Rate(trial.tflops, trial.precision, "PyTorch" if trial.version else "the driver", card)


def _compare(rate: _Rate, gpu: Gpu | None, peers: list[float]) -> Finding:
    figure = gpu and (gpu.fp32_tflops if rate.precision == "fp32" else gpu.fp16_dense_tflops)
    detail = f"GPU {rate.card.index}: {rate.tflops:.0f} TFLOPS in {rate.precision} through {rate.through}"
    results: list[Result] = []
    if not gpu or not figure:
        detail += ". The catalog has no figure for this card."
    elif rate.through != "PyTorch" and (gpu.compute_capability or _BLACKWELL) >= _BLACKWELL:
        detail += ". Holding this card against its figure needs PyTorch."
    else:
        share = rate.tflops / float(figure)
        results.append(_grade(share, _SHARES.get(gpu.name, _UNMEASURED_SHARES)))
        detail += f", {share:.0%} of the {gpu.name}'s {figure:f}."
    if peers and (among_peers := _grade(rate.tflops / median(peers), _SHARES_OF_PEERS)) != "ok":
        results.append(among_peers)
        detail += f" A straggler: its peers reach {median(peers):.0f}."
    fix = _SLOW if (result := worst(results)) in ("warning", "failed") else None
    return Finding("matmul", result, detail, fix, rate.card.index, round(rate.tflops, 1), "TFLOPS")


def _grade(share: float, limits: tuple[float, float]) -> Result:
    return "failed" if share < limits[1] else "warning" if share < limits[0] else "ok"
