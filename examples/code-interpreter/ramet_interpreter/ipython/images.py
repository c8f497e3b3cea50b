"""Shows the images that a cell saves with Pillow, as the SDKs' users expect."""

import functools
import importlib.machinery
import os
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any

from IPython.display import display

# A cell that converts a folder of photographs doesn't send them all.
MAX_SHOWN = 16
_PNG_MODES = "1", "L", "LA", "I", "I;16", "P", "RGB", "RGBA"


class SavedImages:
    """An import hook, which wraps Image.save once the user imports Pillow."""

    def __init__(self) -> None:
        self._shown = 0
        self._pid = os.getpid()
        sys.meta_path.insert(0, self)

    def begin_cell(self) -> None:
        self._shown = 0

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        spec = importlib.machinery.PathFinder.find_spec(name, path) if name == "PIL.Image" else None
        if spec and spec.loader:
            loader: Any = spec.loader
            execute = loader.exec_module

            def execute_and_wrap(module: Any) -> None:
                execute(module)
                module.Image.save = self._wrap(module.Image.save)

            loader.exec_module = execute_and_wrap
        return spec

    def _wrap(self, save: Any) -> Any:
        @functools.wraps(save)
        def save_and_show(image: Any, fp: Any, *args: Any, **kwargs: Any) -> None:
            save(image, fp, *args, **kwargs)
            # Libraries save images too: Matplotlib does for each figure.
            by_cell = sys._getframe(1).f_globals.get("__name__") == "__main__"
            wanted = by_cell and isinstance(fp, str | os.PathLike) and os.getpid() == self._pid
            if wanted and self._shown < MAX_SHOWN:
                self._shown += 1
                display(image if image.mode in _PNG_MODES else image.convert("RGB"))

        return save_and_show
