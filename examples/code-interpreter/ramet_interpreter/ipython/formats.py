"""The forms of a value that the SDKs expect beyond IPython's own."""

import sys
from typing import Any

from IPython.core.formatters import DisplayFormatter

from ..results import CHART, TABLE
from .values import MAX_VALUES, plain


def _is_a(value: object, module: str, name: str) -> bool:
    """Without importing that module."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


class Formatter(DisplayFormatter):
    def format(self, obj: Any, include: Any = None, exclude: Any = None) -> tuple[Any, Any]:
        forms, metadata = super().format(obj, include, exclude)
        try:
            if forms:
                forms |= _more_forms(obj)
        except Exception as error:
            # The picture or the text is still worth having.
            print(f"The data of a {type(obj).__name__} is left out: {error!r}", file=sys.stderr)
        return forms, metadata


def _more_forms(value: Any) -> dict[str, object]:
    if type(value) is str:
        return {"text/plain": value.encode(errors="backslashreplace").decode()}
    if _is_a(value, "pandas", "DataFrame") and value.size <= MAX_VALUES:
        return {TABLE: {str(name): _column(column) for name, column in value.items()}}
    if _is_a(value, "matplotlib.figure", "Figure"):
        from . import charts

        if chart := charts.describe(value):
            return {CHART: plain(chart)}
    return {}


def _column(column: Any) -> object:
    return plain(column.astype(object).where(column.notna(), None).tolist())
