"""Curves of one run or of several, as SVG."""

import io
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from mctrain.reports.run_data import RunData

_MAX_POINTS = 200
_LINE_STYLES: dict[str, Any] = {
    "faint": {"alpha": 0.4, "linewidth": 1},
    "plain": {"linewidth": 1.2},
    "points": {"marker": "."},
}
_STYLE: Any = {
    "svg.fonttype": "none",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


@dataclass(frozen=True)
class Line:
    run: RunData
    tag: str
    color: str
    style: Literal["faint", "plain", "points"]


def color(number: int) -> str:
    return to_hex(colormaps["tab20"]((2 * number + number // 10) % 20))


def chart(lines: Sequence[Line], label: str, by_minutes: bool = False, zooms: bool = False) -> str:
    """It holds none of the user's text: the page has the titles and the legend.

    The vertical axis fits the values. If it `zooms`, it fits the second half of each line, since
    the fall at the start of training would leave no room for the differences between runs.
    """
    with rc_context(_STYLE):
        figure = Figure((3.6, 2.5))
        axes = figure.add_axes((0.2, 0.18, 0.75, 0.75))
        late_values = []
        for line in lines:
            curve = {s: v for s, v in line.run.curves[line.tag].items() if math.isfinite(v)}
            steps, values = (_thinned(list(column)) for column in (curve, curve.values()))
            # A line through one point would not show.
            style = _LINE_STYLES[line.style if values[1:] else "points"]
            x = line.run.minutes(steps) if by_minutes else steps
            axes.plot(x, values, color=line.color, **style)
            late_values += values[len(values) // 2 :]
        axes.set(xlabel="minutes" if by_minutes else "steps", ylabel=label)
        axes.set_xlim(left=0)
        if zooms and late_values and (margin := 0.1 * np.ptp(late_values)):
            axes.set_ylim(min(late_values) - margin, max(late_values) + margin)
        axes.ticklabel_format(axis="y", useOffset=False, scilimits=(-4, 5))
        axes.locator_params(nbins=5)
        axes.grid(alpha=0.25)
        figure.savefig(
            svg := io.StringIO(),
            format="svg",
            metadata={"Date": None, "Creator": None, "Format": None, "Type": None},
        )
    return svg.getvalue()[svg.getvalue().index("<svg") :]


def _thinned(values: list) -> list[float]:
    parts = np.array_split(values, min(len(values), _MAX_POINTS)) if values else []
    return [float(part.mean()) for part in parts]
