"""Which sandbox this is, and its variables. Both change under a running server, at each fork."""

import os
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class State:
    identity: tuple[str, str]
    environment: dict[str, str]

    def changes_since(self, earlier: "State") -> dict[str, str | None]:
        """The variables to set, and with None those to unset. A cell's own are left alone."""
        old, new = earlier.environment, self.environment
        return {name: new.get(name) for name in old | new if old.get(name) != new.get(name)}


class Sandbox:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        # The first sandbox's variables are in the server's environment, and a fork may lack them.
        own = self._variables()
        self._image = {name: value for name, value in os.environ.items() if name not in own}

    def state(self) -> State:
        identity = self._read("name"), self._read("generation")
        return State(identity, self._image | self._variables())

    def _variables(self) -> dict[str, str]:
        entries = (entry.partition("=") for entry in self._read("env").split("\0"))
        variables = {name: value for name, equals, value in entries if name and equals}
        for name, file in ("RAMET_SANDBOX", "name"), ("RAMET_INDEX", "index"):
            if value := self._read(file).strip():
                variables[name] = value
        return variables

    def _read(self, name: str) -> str:
        try:
            return os.fsdecode((self._directory / name).read_bytes())
        except FileNotFoundError:
            return ""
