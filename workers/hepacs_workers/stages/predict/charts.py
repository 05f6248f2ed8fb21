"""Small charts as SVG, which needs no plotting library and no style sheet."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import NamedTuple
from xml.etree import ElementTree

from hepacs.report import rounding
from hepacs_workers.stages.predict.scaling import Floats

INK, FAINT, ACCENT, WARM = "#46555f", "#d5dbe1", "#0b7285", "#c2410c"
_COLOURS = (ACCENT, WARM, "#6741d9", "#2b8a3e", "#a61e4d", "#8a6d00", "#1864ab", "#495057")
_WIDTH = 640


class Chart(NamedTuple):
    title: str
    svg: str
    lines: list[str]
    """Its figures as text."""


class SvgCanvas:
    def __init__(self, title: str, height: int) -> None:
        self._root = ElementTree.Element(
            "svg",
            {"font-family": "sans-serif", "font-size": "11", "aria-label": title},
            xmlns="http://www.w3.org/2000/svg",
            viewBox=f"0 0 {_WIDTH} {height}",
            role="img",
        )

    def add(self, tag: str, **attributes: object) -> ElementTree.Element:
        plain = {
            name.replace("_", "-"): f"{value:.1f}" if isinstance(value, float) else str(value)
            for name, value in attributes.items()
        }
        return ElementTree.SubElement(self._root, tag, plain)

    def text(self, x: float, y: float, words: str, anchor: str = "middle", colour: str = INK) -> None:
        self.add("text", x=x, y=y, text_anchor=anchor, fill=colour).text = words

    def line(self, points: Sequence[tuple[float, float]], colour: str = INK, width: float = 1) -> None:
        self.add("polyline", points=_points(points), fill="none", stroke=colour, stroke_width=width)

    def __str__(self) -> str:
        return ElementTree.tostring(self._root, encoding="unicode")


def survival_chart(title: str, curves: Mapping[str, Mapping[int, Floats]]) -> Chart:
    """Each curve has an estimate and its two ends by month. The first is drawn bold, with its interval."""
    canvas, last = SvgCanvas(title, 250), max(month for curve in curves.values() for month in curve)

    def place(month: float, percent: float) -> tuple[float, float]:
        return 44 + 400 * month / last, 210 - 2.0 * percent

    for percent in range(0, 101, 25):
        canvas.line([place(0, percent), place(last, percent)], FAINT)
        canvas.text(38, place(0, percent)[1] + 4, f"{percent}%", "end")
    for month in range(0, last + 1, 12 if last > 12 else 6):
        canvas.text(place(month, 0)[0], 226, str(month))
    canvas.text(244, 244, "Months")
    lines = []
    for rank, ((name, curve), colour) in enumerate(zip(curves.items(), cycle(_COLOURS), strict=False)):
        points = [place(month, rounding.rounded_percent(figures[0])) for month, figures in curve.items()]
        if rank == 0:
            ends = {month: rounding.rounded_interval(*figures[1:]) for month, figures in curve.items()}
            lower, upper = ([place(month, both[side]) for month, both in ends.items()] for side in (0, 1))
            canvas.add(
                "polygon", points=_points([place(0, 100), *upper, *lower[::-1]]), fill=colour, opacity="0.12"
            )
        canvas.line([place(0, 100), *points], colour, 1.3 if rank else 2.6)
        for x, y in points:
            canvas.add("circle", cx=x, cy=y, r=3, fill=colour)
        canvas.line([(460, 16 + 18 * rank), (478, 16 + 18 * rank)], colour, 2.6)
        canvas.text(484, 20 + 18 * rank, name, "start")
        figures = [
            f"{rounding.horizon(month)} {rounding.percent(value)} ({rounding.interval(*interval)})"
            for month, (value, *interval) in curve.items()
        ]
        lines.append(f"{name}: {'; '.join(figures)}")
    return Chart(title, str(canvas), lines)


def effects_chart(title: str, effects: Mapping[str, float]) -> Chart:
    """Bars to either side of no effect, in percentage points."""
    canvas = SvgCanvas(title, 24 * len(effects) + 8)
    scale = 170 / max(0.05, *map(abs, effects.values()))
    for rank, (name, effect) in enumerate(effects.items()):
        y, length = 6 + 24 * rank, abs(effect) * scale
        left, colour = (410.0, WARM) if effect > 0 else (410 - length, ACCENT)
        canvas.text(200, y + 12, name, "end")
        canvas.add("rect", x=left, y=y, width=length, height=16, fill=colour)
        canvas.text(left + length + 5, y + 12, points_of(effect), "start")
    canvas.line([(410, 0), (410, 24 * len(effects) + 8)])
    return Chart(title, str(canvas), [f"{name}: {points_of(effect)}" for name, effect in effects.items()])


def points_of(effect: float) -> str:
    points = round(100 * effect)
    return f"{points:+} point{'s' * (abs(points) != 1)}" if points else "under 1 point"


def _points(points: Sequence[tuple[float, float]]) -> str:
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
