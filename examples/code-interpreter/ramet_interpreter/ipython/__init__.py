"""What runs inside a Python kernel. It imports no library before the user's code has."""

import sys

# ipykernel loads a debugger and a completer if it can, which is slow, and no client asks for them.
# __main__ lifts the ban once it has tried.
UNUSED = "debugpy", "jedi"
sys.modules.update(dict.fromkeys(UNUSED))  # type: ignore[arg-type]
