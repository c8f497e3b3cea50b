"""What runs inside a Python kernel. It imports no library before the user's code has."""

import sys

# ipykernel loads this debugger if it can, which is slow. __main__ lifts the ban once it has tried.
sys.modules["debugpy"] = None  # type: ignore[assignment]
