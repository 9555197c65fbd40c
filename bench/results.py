"""What a run found, as a Markdown table and as JSON."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from statistics import median

COLUMNS = ("Workload", "Per second", "sayso", "Peer", "Ratio", "Rounds", "Peer's settings")
LEGEND = (
    "Rates are medians, ± half the range. The ratio is the median of the rounds' ratios, "
    "with the lowest and the highest."
)


@dataclass(frozen=True, slots=True, kw_only=True)
class Result:
    workload: str
    unit: str
    sayso_rates: Sequence[float]
    peer_rates: Sequence[float]
    peer: str
    settings: str
    trial: Mapping[str, float | None]

    @property
    def ratios(self) -> list[float]:
        """Round by round, since a round's two sides share their text and the machine's mood."""
        pairs = zip(self.sayso_rates, self.peer_rates, strict=True)
        return [ours / theirs for ours, theirs in pairs]


def to_markdown(facts: Mapping[str, str], results: Sequence[Result]) -> str:
    rows = [COLUMNS, ("---",) * len(COLUMNS), *map(_cells, results)]
    table = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    listing = "\n".join(f"- {name}: {value}" for name, value in facts.items())
    return f"{table}\n\n{LEGEND}\n\n{listing}"


def to_json(facts: Mapping[str, str], results: Sequence[Result]) -> str:
    entries = [asdict(result) | {"ratio": median(result.ratios)} for result in results]
    return json.dumps({"facts": facts, "results": entries}, indent=2) + "\n"


def settings_in(document: str) -> dict[str, str]:
    """The peer's settings for each workload in the JSON of an earlier run."""
    return {entry["workload"]: entry["settings"] for entry in json.loads(document)["results"]}


def _cells(result: Result) -> tuple[str, ...]:
    ratios = result.ratios
    extremes = f" ({min(ratios):.2f} to {max(ratios):.2f})" if len(ratios) > 1 else ""
    return (
        result.workload,
        result.unit,
        _rate(result.sayso_rates),
        _rate(result.peer_rates),
        f"**{median(ratios):.2f}x**{extremes}",
        str(len(ratios)),
        f"{result.peer} `{result.settings}`",
    )


def _rate(rates: Sequence[float]) -> str:
    middle = median(rates)
    figure = f"{middle:,.0f}" if middle >= 100 else f"{middle:.3g}"
    if len(rates) == 1:
        return figure
    return f"{figure} ±{(max(rates) - min(rates)) / 2 / middle:.0%}"
