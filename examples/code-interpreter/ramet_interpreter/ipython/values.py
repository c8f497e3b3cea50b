"""Values of numpy and pandas, as JSON can hold them."""

import datetime
import math
import sys

# A table or a figure with more is sent without its data.
MAX_VALUES = 200_000


def plain(value: object) -> object:
    """NaN and the infinities become None, times ISO 8601, and anything unknown its text."""
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(value, numpy.floating):
        return plain(float(value))
    if numpy and isinstance(value, numpy.ndarray | numpy.generic):
        return plain(value.tolist())
    return str(value)
