"""Draw the ratios in some --json files as an SVG: python -m bench.chart LABEL=FILE... > FILE"""

import json
import math
import sys
from collections.abc import Iterator, Mapping
from html import escape
from pathlib import Path

COLOURS = ("#2f6fe4", "#14a38b", "#e0912f", "#a15cd6")
LEFT, WIDTH, TOP, BAR, GAP = 80, 560, 56, 13, 9

Series = Mapping[str, Mapping[str, float]]  # by label, then by workload


def draw(series: Series) -> str:
    bars = sum(map(len, series.values()))
    workloads = dict.fromkeys(name for ratios in series.values() for name in ratios)
    bottom = TOP + bars * BAR + len(workloads) * GAP
    size = f"{LEFT + WIDTH + 50} {bottom + 24}"
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {size}" '
            'font-family="sans-serif" font-size="12">',
            '<rect width="100%" height="100%" fill="#fff"/>',
            _text(LEFT, 18, "sayso's speed, as a multiple of llama-server's", 'font-size="15"'),
            *_parts(series, list(workloads), bottom),
            "</svg>",
        ]
    )


def _parts(series: Series, workloads: list[str], bottom: int) -> Iterator[str]:
    most = math.ceil(max(ratio for ratios in series.values() for ratio in ratios.values()))
    unit = WIDTH / most
    for tick in range(1, most + 1):
        x, stroke = LEFT + tick * unit, "#555" if tick == 1 else "#e2e2e2"
        yield f'<path d="M{x:.0f} {TOP - 6}V{bottom}" stroke="{stroke}"/>'
        yield _text(x, bottom + 15, f"{tick}x", 'text-anchor="middle"')
    colours = dict(zip(series, COLOURS, strict=False))
    for place, (label, colour) in enumerate(colours.items()):
        yield _text(LEFT + 150 * place, 40, f"■ {label}", f'fill="{colour}"')
    y = TOP
    for workload in workloads:
        yield _text(LEFT - 8, y + 10, workload, 'text-anchor="end"')
        for label, colour in colours.items():
            if ratio := series[label].get(workload):
                box = f'x="{LEFT}" y="{y}" width="{ratio * unit:.0f}" height="{BAR - 2}"'
                yield f'<rect {box} fill="{colour}"/>'
                yield _text(LEFT + ratio * unit + 4, y + 10, f"{ratio:.1f}", 'font-size="10"')
                y += BAR
        y += GAP


def _text(x: float, y: float, words: str, style: str) -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(words)}</text>'


def _ratios(file: str) -> dict[str, float]:
    results = json.loads(Path(file).read_text())["results"]
    return {r["workload"]: r["ratio"] for r in results if r["peer"] == "llama-server"}


if __name__ == "__main__":
    if not (given := [argument.partition("=") for argument in sys.argv[1:]]):
        sys.exit(__doc__)
    print(draw({label: _ratios(file) for label, _, file in given}))
