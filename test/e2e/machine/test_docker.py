"""Docker and Compose, forked while they run."""

import pytest
import yaml

import lab
from outside import GREETING_PORT, outside_world
from ramet_lab import layout
from sandboxes import each

pytestmark = [pytest.mark.soak, pytest.mark.timeout(3600)]


def test_docker_runs_an_imported_image_behind_nat(ramet, machine_image, tmp_path):
    sandbox = ramet.start(
        machine_image,
        command=["dockerd"],
        readiness={"exec": {"command": ["docker", "info"]}, "timeoutSeconds": 280},
    )
    sandbox.sh("tar -C / -c bin/busybox | docker import - box")
    run = ["docker", "run", "--rm", "--memory=32m", "box", "/bin/busybox"]
    assert sandbox.exec(*run, "cat", "/sys/fs/cgroup/memory.max").stdout == f"{32 << 20}\n"
    assert "MASQUERADE" in sandbox.sh("iptables -t nat -S")

    # In a fork, whose name server has another address than the one that dockerd knows.
    child = sandbox.fork(network={"egress": [{"cidr": "198.51.100.1/32", "ports": [7110]}]})
    for port, answer in (7110, "hello\n"), (7111, ""):
        with lab.server(
            "socat", f"TCP-LISTEN:{port},bind=198.51.100.1,reuseaddr", "EXEC:echo hello"
        ):
            assert child.exec(*run, "nc", "198.51.100.1", str(port), check=False).stdout == answer

    child.patch(network={"egress": [{"host": "api.test", "ports": [GREETING_PORT]}]})
    with outside_world({layout.DNS_SERVER: {"api.test": "198.51.100.12"}}, tmp_path / "log"):
        listen = '/bin/busybox sleep 20 | /bin/busybox nc "$0" "$1"'
        heard = child.wait_ready().exec(*run, "sh", "-c", listen, "api.test", str(GREETING_PORT))
        assert heard.stdout == "welcome\n"


def sql(sandbox, statement):
    argv = ["docker", "exec", "shop_db_1", "psql", "-XAtqc", statement]
    return sandbox.exec(*argv, timeout=600).stdout.split()


def app_writes_on(sandbox, session):
    """Asserts that the app still adds orders, over the connection that it has always had."""
    (last,) = sql(sandbox, "SELECT max(id) FROM orders")
    newer = f"SELECT DISTINCT session FROM orders WHERE id > {last}"
    assert lab.wait_for(lambda: sql(sandbox, newer), "an order", 600) == session


def test_a_compose_stack_is_forked_under_load_suspended_and_branched(ramet, machine_image):
    spec = yaml.safe_load((layout.CHECKOUT / "examples/compose/stack.yaml").read_text())["spec"]
    assert spec["source"]["image"] == machine_image
    source = ramet.sandbox(ramet.new_name("sandbox", "stack"), wait=False, **spec)
    source.wait_reason("Running", timeout=1800)
    session = lab.wait_for(lambda: sql(source, "SELECT DISTINCT session FROM orders"), "an order")
    sql(source, "INSERT INTO orders (note) VALUES ('before')")
    children = source.fork(replicas=3).children()
    sql(source, "INSERT INTO orders (note) VALUES ('after')")
    source.delete()
    notes = "SELECT note FROM orders WHERE note IS NOT NULL ORDER BY id"

    def check(child):
        sql(child, f"INSERT INTO orders (note) VALUES ('{child.name}')")
        assert sql(child, notes) == ["before", child.name]
        app_writes_on(child, session)

    each(check, children)
    first, branch = children[0], children[0].branch()
    for child in children:
        ramet.cli("suspend", child.name, timeout=900)
    ramet.cli("resume", first.name, timeout=900)
    for sandbox in first, branch.start():
        assert sql(sandbox, notes) == ["before", first.name]
        app_writes_on(sandbox, session)
