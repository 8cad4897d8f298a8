"""Curves of one run or of several, as SVG."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from mctrain.reports.run_data import RunData

_MAX_POINTS = 200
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
    is_faint: bool = False


def color(number: int) -> str:
    return to_hex(colormaps["tab20"]((2 * number + number // 10) % 20))


def chart(lines: Sequence[Line], label: str, by_minutes: bool) -> str:
    """It holds none of the user's text: the page has the titles and the legend."""
    with rc_context(_STYLE):
        figure = Figure((3.6, 2.5))
        axes = figure.add_axes((0.17, 0.18, 0.78, 0.78))
        for line in lines:
            curve = line.run.curves.get(line.tag, {})
            steps, values = (_thinned(list(column)) for column in (curve, curve.values()))
            style = {"alpha": 0.4, "linewidth": 1} if line.is_faint else {"marker": "."}
            axes.plot(
                line.run.minutes(steps) if by_minutes else steps, values, color=line.color, **style
            )
        axes.set(xlabel="minutes" if by_minutes else "steps", ylabel=label)
        axes.set_xlim(left=0)
        axes.set_ylim(bottom=min(0, axes.dataLim.ymin))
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
