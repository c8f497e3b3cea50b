"""A PostgreSQL for each test: a fork of the running server in examples/postgres/bank.yaml."""

import subprocess
from collections.abc import Iterator

import pytest


@pytest.fixture
def database() -> Iterator[str]:
    """The URL of a server that no other test sees."""
    # The ttl is for a run that is killed before it cleans up.
    fork = ["kubectl", "ramet", "fork", "bank", "--ready=tcp:5432", "--ttl=1h"]
    name = subprocess.check_output(fork, text=True).strip()
    forward = ["kubectl", "ramet", "port-forward", name, ":5432"]
    with subprocess.Popen(forward, stdout=subprocess.PIPE, text=True) as tunnel:
        try:
            assert tunnel.stdout is not None
            # "Forwarding from 127.0.0.1:40123 -> 5432"
            yield f"postgresql://postgres@{tunnel.stdout.readline().split()[2]}/postgres"
        finally:
            tunnel.terminate()
            subprocess.check_call(["kubectl", "delete", "--wait=false", f"sandbox/{name}"])
