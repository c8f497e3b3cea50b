"""From Jupyter's MIME types to the fields of the SDKs' Result."""

from typing import Any

CHART = "application/vnd.ramet.chart+json"
TABLE = "application/vnd.ramet.table+json"

_FIELDS = {
    "text/plain": "text",
    "text/html": "html",
    "text/markdown": "markdown",
    "text/latex": "latex",
    "image/svg+xml": "svg",
    "image/png": "png",
    "image/jpeg": "jpeg",
    "application/pdf": "pdf",
    "application/json": "json",
    "application/javascript": "javascript",
    CHART: "chart",
    TABLE: "data",
}


def to_result(bundle: dict[str, Any]) -> dict[str, Any]:
    result = {_FIELDS[kind]: value for kind, value in bundle.items() if kind in _FIELDS}
    # Jupyter ends base64 with a newline, which strict decoders refuse.
    for field in result.keys() & {"png", "jpeg", "pdf"}:
        result[field] = result[field].strip()
    if extra := {kind: value for kind, value in bundle.items() if kind not in _FIELDS}:
        result["extra"] = extra
    return result
