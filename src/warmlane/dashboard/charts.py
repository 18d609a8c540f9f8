"""Totals over time as SVG. Pygal lays them out, and the page's style sheet colours them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import floor, log10
from typing import Any
from xml.etree import ElementTree

import pygal
from markupsafe import Markup
from pygal.etree import etree
from pygal.style import Style

from warmlane.core.figures import duration, money, percent, when
from warmlane.ledger import Totals
from warmlane.ledger.rollups import DAY

etree.to_etree()  # it would take lxml wherever that is installed

X_LABELS = 5
LAYOUT = {
    "width": 400,
    "height": 132,
    "margin": 4,
    "spacing": 6,
    "dots_size": 2.2,
    "style": Style(label_font_size=11, major_label_font_size=11),
    "css": (),
    "js": (),
    "show_legend": False,
    "show_minor_x_labels": False,
    "truncate_label": -1,
    "allow_interruptions": True,  # a step with no figure is a gap, not a zero
}


@dataclass(frozen=True)
class Unit:
    exact: Callable[[float], str]
    on_axis: Callable[[float], str]


def _round_money(usd: float) -> str:
    dollars, _, fraction = f"{abs(usd):,.9f}".rstrip("0").partition(".")
    return "-" * (usd < 0) + f"${dollars}" + f".{fraction:0<2}" * bool(fraction)


USD = Unit(money, _round_money)
SHARE = Unit(percent, lambda share: percent(share, 0))
SECONDS = Unit(duration, lambda seconds: f"{seconds:g} s")


@dataclass(frozen=True)
class Charts:
    """Each method takes labels for fields of Totals, and gives None where there is nothing to draw."""

    steps: range
    series: Sequence[Totals | None]

    def bars(self, **fields: str) -> Markup | None:
        return self._draw(pygal.StackedBar, USD, fields)

    def shares(self, **fields: str) -> Markup | None:
        return self._draw(pygal.Line, SHARE, fields, ticks=[0, 0.5, 1])

    def times(self, **fields: str) -> Markup | None:
        return self._draw(pygal.Line, SECONDS, fields)

    def _draw(
        self, kind: Any, unit: Unit, fields: dict[str, str], ticks: list[float] | None = None
    ) -> Markup | None:
        columns = [[getattr(totals, field) if totals else None for totals in self.series] for field in fields]
        if not any(map(any, columns)):
            return None
        combine = sum if kind is pygal.StackedBar else max
        heights = [combine(value or 0 for value in step) for step in zip(*columns, strict=True)]
        ticks = ticks or _ticks(min(0, *heights), max(0, *heights))
        chart = kind(**LAYOUT, value_formatter=unit.on_axis, range=(ticks[0], ticks[-1]), y_labels=ticks)
        labelled = self.steps[:: len(self.steps) // X_LABELS + 1]
        chart.x_labels = [
            when(start, self._axis_pattern) if start in labelled else "" for start in self.steps
        ]
        chart.x_labels_major = list(filter(None, chart.x_labels))
        for label, values in zip(fields.values(), columns, strict=True):
            points = zip(self.steps, values, strict=True)
            chart.add(label, [None if v is None else self._point(at, v, label, unit) for at, v in points])
        return _inline(chart.render_tree())

    def _point(self, start: int, value: float, label: str, unit: Unit) -> dict[str, object]:
        time = when(start, "%d %b %Y" if self.steps.step >= DAY else "%d %b %H:%M")
        return {"value": value, "tooltip": f"{time}: {unit.exact(value)} {label}"}

    @property
    def _axis_pattern(self) -> str:
        days = (self.steps.stop - self.steps.start) / DAY
        return "%H:%M" if days <= 1 else "%a %Hh" if days < 6 else "%d %b" if days < 300 else "%b %Y"


def _ticks(low: float, high: float) -> list[float]:
    """A few round values that span the range."""
    power = 10.0 ** floor(log10((high - low) / 3))
    step = next(each * power for each in (1, 2, 5, 10) if 3 * each * power >= high - low)
    return [n * step for n in range(floor(low / step), -floor(-high / step) + 1)]


def _inline(svg: ElementTree.Element) -> Markup:
    """Without what serves Pygal's own styles and scripts, which the page's policy would refuse."""
    for parent in list(svg.iter()):
        parent.attrib.pop("style", None)
        for child in list(parent):
            in_axis = child.tag == "title" and "guides" in parent.get("class", "")
            if in_axis or child.tag in ("defs", "desc") or (parent is svg and child.tag != "g"):
                parent.remove(child)
    svg.attrib = {"viewBox": svg.attrib["viewBox"], "class": "chart"}
    return Markup(ElementTree.tostring(svg, encoding="unicode"))
