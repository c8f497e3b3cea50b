"""Finds box plots. Matplotlib keeps no record of one, only the lines that it drew.

For each box those are, in order: an outline unless that is a patch, two whiskers, two optional
caps, the median, an optional mean, and the outliers.
"""

import math
from typing import Any

from matplotlib import rcParams

from . import scales

# Each point is a position among the boxes, and then a value.
Line = list[list[float]]


def find_boxes(axes: Any) -> list[dict[str, Any]]:
    for axis, order in (axes.xaxis, 1), (axes.yaxis, -1):
        lines = [line.get_xydata()[:, ::order].tolist() for line in axes.lines]
        starts = [i for i in range(len(lines) - 2) if _begins_box(*lines[i : i + 3])]
        outlines = len(axes.patches) + sum(len(line) > 4 and line[0] == line[-1] for line in lines)
        if not starts or outlines < len(starts):
            continue
        name_at = scales.namer(axis)
        boxes = []
        for start, end in zip(starts, [*starts[1:], len(lines)], strict=True):
            (position, first), (_, least) = lines[start]
            (_, third), (_, most) = lines[start + 1]
            rest = lines[start + 2 : end]
            capped = len(rest) > 2 and _crosses(rest[1], position) and _crosses(rest[2], position)
            marked = _outliers(axes.lines[start + 2 : end], rest, position)
            boxes.append(
                {
                    "label": name_at(position),
                    "min": least,
                    "first_quartile": first,
                    "median": rest[2 if capped else 0][0][1],
                    "third_quartile": third,
                    "max": most,
                    "outliers": [value for value in marked if not least <= value <= most],
                }
            )
        return boxes
    return []


def _outliers(artists: list[Any], lines: list[Line], position: float) -> list[float]:
    marks = [
        [value for _, value in line]
        for artist, line in zip(artists, lines, strict=True)
        if artist.get_linestyle() == "None"
        and artist.get_marker() != rcParams["boxplot.meanprops.marker"]
        and all(at == position for at, _ in line)
    ]
    return marks[-1] if marks else []


def _begins_box(low: Line, high: Line, following: Line) -> bool:
    """Whether these are two whiskers, and then a cap or a median."""
    if len(low) != 2 or len(high) != 2 or len({at for at, _ in low + high}) != 1:
        return False
    return low[1][1] <= low[0][1] <= high[0][1] <= high[1][1] and _crosses(following, low[0][0])


def _crosses(line: Line, position: float) -> bool:
    if len(line) != 2 or line[0][1] != line[1][1]:
        return False
    return line[0][0] != line[1][0] and math.isclose(
        line[0][0] + line[1][0], 2 * position, abs_tol=1e-9
    )
