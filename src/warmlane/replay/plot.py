"""A sweep as an SVG file that needs no script or network."""

from collections.abc import Sequence
from math import ceil, floor, log10

import pygal
from pygal.style import DefaultStyle

from warmlane.replay.sweep import Point


def plot(points: Sequence[Point], policies: Sequence[str], target_p90_s: float) -> str:
    counts = sorted({each.replicas for each in points})
    lines: dict[str, list[float | None]] = {}
    for policy in policies:
        for each in sorted(points, key=lambda each: (each.cache_tokens, each.replicas)):
            name = f"{policy}, {each.cache_tokens:,} tokens each"
            lines.setdefault(name, []).append(each.policies[policy].ttft_p90_s)
    waits = [target_p90_s, *(wait for line in lines.values() for wait in line if wait)]
    powers = range(floor(log10(min(waits))), ceil(log10(max(waits))) + 1)
    ticks = [step * 10.0**power for power in powers for step in (1, 2, 5)]
    low = max((tick for tick in ticks if tick < min(waits)), default=ticks[0] / 2)
    high = min(tick for tick in ticks if tick > max(waits))
    chart = pygal.Line(
        title="How many replicas, and how much cache? (simulated)",
        x_title="Replicas",
        y_title="Time to first token, p90",
        x_labels=list(map(str, counts)),
        y_labels=[low, *(tick for tick in ticks if low < tick <= high)],
        show_y_guides=False,
        range=(low * 0.99, high * 1.01),
        logarithmic=True,  # an overloaded fleet would flatten the rest
        value_formatter=lambda seconds: f"{seconds:g} s",
        legend_at_bottom=True,
        legend_at_bottom_columns=2,
        truncate_legend=-1,
        height=500,
        margin_bottom=45,  # Pygal leaves no room for the legend's odd row
        style=DefaultStyle(font_family="sans-serif", background="white"),
        js=(),
    )
    for name, line in lines.items():
        chart.add(name, line)
    dashed = {"dasharray": "6, 6", "width": 2}
    chart.add(
        f"target, {target_p90_s:g} s", [target_p90_s] * len(counts), show_dots=False, stroke_style=dashed
    )
    svg: str = chart.render(is_unicode=True)
    return svg
