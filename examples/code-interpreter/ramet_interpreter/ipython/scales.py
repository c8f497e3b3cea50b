"""What the positions along a chart's axis stand for: numbers, times or categories."""

import math
from collections.abc import Callable
from typing import Any

from matplotlib import category, dates, ticker


def _period(axis: Any) -> Any:
    """pandas plots a regular time series against the numbers of its periods."""
    return getattr(axis.axes, "freq", None) if axis.axis_name == "x" else None


def scale(axis: Any) -> str:
    converter = axis.get_converter() if hasattr(axis, "get_converter") else axis.converter
    if isinstance(converter, category.StrCategoryConverter):
        return "categorical"
    of_dates = dates.DateConverter, dates.ConciseDateConverter, dates._SwitchableDateConverter
    if isinstance(converter, of_dates) or _period(axis):
        return "datetime"
    return str(axis.get_scale())


def ticks(axis: Any) -> dict[float, str]:
    """The label at each position."""
    positions = [float(position) for position in axis.get_majorticklocs()]
    return dict(zip(positions, axis.get_major_formatter().format_ticks(positions), strict=True))


def values(axis: Any, positions: list[float | None]) -> list[Any]:
    """A masked position is None."""
    kind = scale(axis)
    if kind == "categorical":
        names: dict[float | None, str] = {p: name for name, p in axis.units._mapping.items()}
        return [names.get(position, position) for position in positions]
    if kind == "datetime":
        return [None if p is None or not math.isfinite(p) else _time(axis, p) for p in positions]
    return positions


def _time(axis: Any, position: float) -> str:
    if frequency := _period(axis):
        import pandas

        return str(pandas.Period(ordinal=int(position), freq=frequency).start_time.isoformat())
    return str(dates.num2date(position).isoformat())


def namer(axis: Any) -> Callable[[float], str]:
    """Names a bar or a box by its middle: the nearest tick if ticks are names, else the value."""
    fixed = isinstance(axis.get_major_locator(), ticker.FixedLocator | category.StrCategoryLocator)
    named = ticks(axis) if fixed else {}

    def name(middle: float) -> str:
        nearest = min(named, key=lambda position: abs(position - middle), default=math.inf)
        if abs(nearest - middle) <= 0.5:
            return named[nearest]
        return _time(axis, middle) if scale(axis) == "datetime" else f"{middle:.12g}"

    return name
