"""The data in a Matplotlib figure, in the shape of the SDKs' Chart classes."""

import re
from typing import Any

from matplotlib.collections import PathCollection
from matplotlib.container import BarContainer
from matplotlib.patches import Wedge

from . import scales
from .boxes import find_boxes
from .values import MAX_VALUES

Chart = dict[str, Any]

# As in "Time (s)" or "Mass [kg]".
_UNIT = re.compile(r"\(([^()]+)\)\s*$|\[([^\[\]]+)\]\s*$")


def describe(figure: Any) -> Chart | None:
    plots = [axes for axes in figure.axes if axes.get_label() != "<colorbar>"]
    if not plots or sum(map(_size, plots)) > MAX_VALUES:
        return None
    title = figure._suptitle.get_text() if figure._suptitle else None
    charts = [_chart(axes) for axes in plots]
    if len(charts) > 1:
        return {"type": "superchart", "title": title, "elements": charts}
    return charts[0] | {"title": charts[0]["title"] or title}


def _size(axes: Any) -> int:
    points = sum(len(line.get_xydata()) for line in axes.lines)
    points += sum(len(collection.get_offsets()) for collection in axes.collections)
    return 2 * points + len(axes.patches)


def _chart(axes: Any) -> Chart:
    titles = (axes.get_title(place) for place in ("center", "left", "right"))
    chart: Chart = {"type": "unknown", "title": next(filter(None, titles), None), "elements": []}
    if axes.name != "rectilinear":
        return chart
    return chart | (_pie(axes) or _boxes(axes) or _bars(axes) or _points(axes) or {})


def _labels(axes: Any) -> Chart:
    chart = {}
    for name, label in ("x", axes.get_xlabel()), ("y", axes.get_ylabel()):
        unit = _UNIT.search(label)
        chart[f"{name}_label"] = label or None
        chart[f"{name}_unit"] = (unit[1] or unit[2]) if unit else None
    return chart


def _name(artist: Any, fallback: str) -> str:
    """Matplotlib's own labels begin with an underscore."""
    label: str = artist.get_label() or ""
    return label if label and not label.startswith("_") else fallback


def _pie(axes: Any) -> Chart | None:
    wedges = [patch for patch in axes.patches if isinstance(patch, Wedge)]
    # Matplotlib keeps the shares in single precision.
    elements = [
        {"label": _name(w, ""), "angle": round(abs(w.theta2 - w.theta1), 4), "radius": w.r}
        for w in wedges
    ]
    return {"type": "pie", "elements": elements} if elements else None


def _boxes(axes: Any) -> Chart | None:
    elements = find_boxes(axes)
    return {"type": "box_and_whisker", "elements": elements, **_labels(axes)} if elements else None


def _bars(axes: Any) -> Chart | None:
    groups = [group for group in axes.containers if isinstance(group, BarContainer)]
    elements = []
    for number, group in enumerate(groups):
        upright = group.orientation != "horizontal"
        name_at = scales.namer(axes.xaxis if upright else axes.yaxis)
        # hist() labels the first bar, and not the group.
        name = _name(group, "") or next((_name(bar, "") for bar in group), "")
        for bar in group:
            x, y = bar.get_x() + bar.get_width() / 2, bar.get_y() + bar.get_height() / 2
            elements.append(
                {
                    "label": name_at(x if upright else y),
                    "value": bar.get_height() if upright else bar.get_width(),
                    "group": name or f"Group {number}",
                }
            )
    return {"type": "bar", "elements": elements, **_labels(axes)} if elements else None


def _points(axes: Any) -> Chart | None:
    # Not guides such as axhline(), whose coordinates aren't the data's.
    lines = [line for line in axes.lines if line.get_transform() == axes.transData]
    lines = [line for line in lines if len(line.get_xydata())]
    series = [(line, line.get_xydata()) for line in lines]
    series += [(c, c.get_offsets()) for c in axes.collections if isinstance(c, PathCollection)]
    if not series:
        return None
    joined = any(line.get_linestyle() != "None" for line in lines)
    chart = {"type": "line" if joined else "scatter", "elements": [], **_labels(axes)}
    for number, (artist, points) in enumerate(series):
        xs = scales.values(axes.xaxis, points[:, 0].tolist())
        ys = scales.values(axes.yaxis, points[:, 1].tolist())
        label = _name(artist, f"Series {number}")
        chart["elements"].append({"label": label, "points": list(zip(xs, ys, strict=True))})
    for name, axis in ("x", axes.xaxis), ("y", axes.yaxis):
        ticks = scales.ticks(axis)
        chart[f"{name}_scale"] = scales.scale(axis)
        chart[f"{name}_ticks"] = scales.values(axis, list(ticks))
        chart[f"{name}_tick_labels"] = list(ticks.values())
    return chart
