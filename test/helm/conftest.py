"""These tests have a lab of their own, which has a kubelet."""

import os
import zlib
from pathlib import Path

_CACHE = Path(os.environ.get("RAMET_CACHE") or Path.home() / ".cache/ramet")
os.environ.setdefault(
    "RAMET_LAB_DIR", str(_CACHE / f"labs/helm-{zlib.crc32(__file__.encode()):08x}")
)


def pytest_configure(config):
    config.addinivalue_line("markers", "soak: it is slow, so it runs only with `-m soak`")
    config.option.markexpr = config.option.markexpr or "not soak"
