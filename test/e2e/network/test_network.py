"""What a sandbox can reach, and what a fork does to its connections.

All traffic goes to servers.py, in the lab's own network namespace, or to the lab's node and guests.
"""

import contextlib
import json
import re
import socket
import ssl
from collections import defaultdict

import pytest

import lab
from egress import (
    AMONG_GUESTS,
    BLOCKED,
    IN_CLUSTER,
    LISTED,
    NAMED,
    NO_NAME,
    NODE,
    NODE_PORT,
    OK,
    REFUSED,
    RESET,
    UNLISTED,
    assert_reaches,
)
from outside import GREETING_PORT, OTHER_PORT, PORT
from ramet_lab import layout
from sandboxes import GUEST_PROGRAMS, Sandbox


def streams(seen):
    """The lines that came on each connection."""
    texts = defaultdict(str)
    for event in seen("data"):
        texts[event["number"]] += event["text"]
    return [text.splitlines() for text in texts.values()]


def test_nothing_gets_out_by_default(ramet, seen):
    sandbox = ramet.start_interpreter()
    sandbox.evaluate((GUEST_PROGRAMS / "network.py").read_text())
    assert_reaches(sandbox, {(LISTED, PORT): REFUSED, ("api.test", PORT): NO_NAME})
    assert seen("connection") == seen("query") == []


def test_only_what_is_listed_connects(source, seen):
    assert_reaches(
        source,
        {
            (LISTED, PORT): OK,
            ("api.test", PORT): OK,
            ("a.wild.test", PORT): OK,
            (LISTED, OTHER_PORT): REFUSED,
            ("api.test", OTHER_PORT): REFUSED,
            ("a.wild.test", OTHER_PORT): REFUSED,
            (UNLISTED, PORT): REFUSED,
            (NAMED, PORT): REFUSED,
            (layout.DNS_SERVER.partition(":")[0], PORT): REFUSED,
            ("unlisted.test", OTHER_PORT): REFUSED,
            ("unlisted.test", PORT): RESET,
            ("wild.test", PORT): RESET,
        },
    )
    arrivals = [(event["address"], event["port"], event["peer"]) for event in seen("connection")]
    assert arrivals == [(address, PORT, NODE) for address in (LISTED, NAMED, NAMED)]
    assert {event["name"] for event in seen("query")} == {"api.test", "a.wild.test"}


def test_a_refused_http_request_is_told_why(source, seen):
    for host, rule in ("unlisted.test", "host: unlisted.test"), (UNLISTED, f"cidr: {UNLISTED}/32"):
        answer = source.evaluate(f"ask({host!r}, 80, {host!r})")
        assert answer.startswith("HTTP/1.1 403") and f"{{{rule}, ports: [80]}}" in answer
    assert seen("connection") == seen("query") == []


def client_hello(name):
    sent = ssl.MemoryBIO()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    with contextlib.suppress(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), sent, server_hostname=name).do_handshake()
    return sent.read()


def test_a_hello_may_come_in_pieces_or_name_nothing_and_a_server_may_speak_first(fork):
    child = fork(network={"egress": [{"host": "api.test", "ports": [PORT, GREETING_PORT]}]})
    for name, expected in ("api.test", OK), (None, OK), ("unlisted.test", RESET):
        hello = client_hello(name)
        assert child.evaluate(f"reach_in_pieces('api.test', {PORT}, {hello!r})") == expected
    greeting = child.evaluate(f"connect('api.test', {GREETING_PORT}).makefile().readline()")
    assert greeting == "welcome\n"


def test_names_resolve_through_aliases_for_any_type_and_over_tcp(source):
    assert_reaches(source, {("alias.wild.test", PORT): OK, ("sly.wild.test", PORT): NO_NAME})
    for transport in socket.SOCK_DGRAM, socket.SOCK_STREAM:
        a, aaaa, txt = source.evaluate(
            f"[look_up('api.test', kind, {transport:d}) for kind in (1, 28, 16)]"
        )
        assert [a[:2], aaaa[:2], txt[:2]] == [[0, 1], [0, 0], [0, 1]]
        assert bytes.fromhex(txt[2]).endswith(b"api.test")


def test_a_listed_name_leads_to_no_other_host(source, seen):
    expected = {(f"{kind}.wild.test", PORT): NO_NAME for kind in ("node", "cluster", "blocked")}
    request = "GET / HTTP/1.1\r\nHost: {}\r\n\r\n".format
    expected["api.test", PORT, client_hello("api.test")] = OK
    expected["api.test", PORT, client_hello("unlisted.test")] = RESET
    expected["api.test", PORT, request("api.test").encode()] = OK
    assert_reaches(source, expected)
    answer = source.evaluate(f"ask('api.test', {PORT}, 'unlisted.test')")
    assert (
        answer.startswith("HTTP/1.1 403") and f"{{host: unlisted.test, ports: [{PORT}]}}" in answer
    )
    assert {event["address"] for event in seen("connection")} == {NAMED}
    assert not any("unlisted.test" in event["text"] for event in seen("data"))


def test_the_widest_rules_leave_some_addresses_closed(source, fork, seen):
    source.evaluate(f"listener = socket.create_server(('', {PORT}))")
    sibling = source.status()["address"]
    listed = ["0.0.0.0/0", f"{NODE}/32", f"{sibling}/32", f"{BLOCKED}/32"]
    child = fork(network={"egress": [{"cidr": cidr} for cidr in listed]})
    address, gateway = child.status()["address"], child.sh("ip route show default").split()[2]
    assert_reaches(
        child,
        {
            (UNLISTED, OTHER_PORT): OK,
            (sibling, PORT): REFUSED,
            (NODE, NODE_PORT): REFUSED,
            (gateway, NODE_PORT): REFUSED,
            (IN_CLUSTER, PORT): REFUSED,
            (BLOCKED, PORT): REFUSED,
            ("api.test", PORT): REFUSED,
        },
    )
    assert [event["address"] for event in seen("connection")] == [UNLISTED]

    # The sibling may send there itself, so only the check of the source can stop the first.
    child.evaluate(f"for a in {[sibling, UNLISTED, address]}: send_from(a, {LISTED!r}, {PORT})")
    datagrams = lab.wait_for(lambda: seen("datagram"), "the honest datagram")
    assert [event["text"] for event in datagrams] == [address]

    assert child.evaluate("ipv6_neighbours()") == "timed out"
    assert "ramet-tap" not in lab.node(*AMONG_GUESTS, "ip", "-6", "address")


def test_one_rule_opens_the_internet_but_for_what_is_denied(ramet, source, seen):
    name = ramet.new_name("sandbox", "open")
    ramet.cli("fork", source.name, "--name", name, "--allow-internet", "--deny", "api.test")
    child = Sandbox(ramet, name).fork()
    assert_reaches(
        child,
        {
            ("unlisted.test", OTHER_PORT): OK,
            (LISTED, PORT): OK,
            ("api.test", PORT): RESET,
            ("node.wild.test", NODE_PORT): NO_NAME,
            ("cluster.wild.test", PORT): NO_NAME,
            (NODE, NODE_PORT): REFUSED,
            (layout.HOST_ADDRESS, 6443): REFUSED,
            (source.status()["address"], PORT): REFUSED,
        },
    )
    child.evaluate(f"send_from('0.0.0.0', 'unlisted.test', {PORT})")
    lab.wait_for(lambda: seen("datagram"), "a datagram")

    listed = ramet.cli("network", child.name, "--refused").stdout
    assert re.search(r"refused +dns +api.test +a deny rule lists it", listed)
    assert f"{{cidr: {layout.HOST_ADDRESS}/32, ports: [6443]}}" in listed
    assert "unlisted.test" not in listed
    logged = [
        json.loads(line) for line in lab.node("grep", child.name, "/data/husk.log").splitlines()
    ]
    assert any(line["egress"] == "refused" and line.get("host") == "api.test" for line in logged)
    assert lab.metric("ramet_egress_decisions_total", verdict="refused") >= 6

    limit = "annotate", "namespace", ramet.name
    try:
        lab.run("kubectl", *limit, f"ramet.dev/max-egress=unlisted.test:{PORT}")
        lab.wait_for(lambda: child.evaluate(f"reach({LISTED!r}, {PORT})") == REFUSED, "the limit")
        assert_reaches(child, {("unlisted.test", PORT): OK, ("unlisted.test", OTHER_PORT): REFUSED})
    finally:
        lab.run("kubectl", *limit, "ramet.dev/max-egress-")
    lab.wait_for(lambda: child.evaluate(f"reach({LISTED!r}, {PORT})") == OK, "the limit to go")


@pytest.mark.soak
@pytest.mark.timeout(3600)
def test_20000_connections_some_of_them_forgotten_leave_the_proxy_as_it_began(fork):
    def descriptors():
        return lab.node("sh", "-c", "ls /proc/$(pgrep -x ramet-proxy)/fd | wc -l")

    child, before = fork(), descriptors()
    for _ in range(40):
        assert child.evaluate(f"churn('api.test', {PORT}, 500)") == 500
    assert lab.metric("ramet_proxy_connections") >= 2000
    child.evaluate("vanish()")
    lab.wait_for(lambda: lab.metric("ramet_proxy_connections") == 0, "their slots", 300)
    assert descriptors() == before
    assert_reaches(child, {("api.test", PORT): OK})


@pytest.mark.soak
@pytest.mark.timeout(3600)
def test_a_guest_that_takes_all_of_its_connections_takes_none_of_anothers(source, fork):
    child = fork()
    child.evaluate("import resource\nresource.setrlimit(resource.RLIMIT_NOFILE, (16384, 16384))")
    assert not all(child.evaluate(f"hoard('api.test', {PORT}, 500)") for _ in range(20))
    assert child.evaluate("len(kept)") >= 4000
    assert child.evaluate(f"reach('api.test', {PORT})") != OK
    assert_reaches(source, {("api.test", PORT): OK})


def test_metadata_addresses_are_closed_as_a_blocked_range_is(source):
    closed = lab.node(*AMONG_GUESTS, "nft", "list", "chain", "inet", "ramet", "closed")
    for cidr in (layout.BLOCKED_CIDR, "169.254.0.0/16", "100.100.100.200", "168.63.129.16"):
        assert f"ip daddr {cidr} goto refuse" in closed


def test_a_fork_has_its_sources_rules_until_they_are_changed(source, fork):
    child = fork()
    before = {(LISTED, PORT): OK, ("api.test", PORT): OK, (IN_CLUSTER, PORT): REFUSED}
    assert_reaches(child, before)
    child.evaluate(f"held = [connect(host, {PORT}) for host in ({LISTED!r}, 'api.test')]")

    child.patch(network={"egress": [{"cidr": f"{IN_CLUSTER}/32"}]})
    lab.wait_for(lambda: child.evaluate(f"reach({IN_CLUSTER!r}, {PORT})") == OK, "the new rules")
    assert_reaches(child, {(LISTED, PORT): REFUSED, ("api.test", PORT): REFUSED})
    # It only waits on them, as the reader of a stream does.
    assert child.evaluate("[outcome(c.recv, 1) for c in held]") == [RESET] * 2
    assert_reaches(source, before)


def test_a_child_loses_only_the_connections_that_leave_it(source, fork, seen):
    source.evaluate(f"""
outward = [connect(host, {PORT}) for host in ({LISTED!r}, "api.test")]
idle, woken = connect({LISTED!r}, {PORT}), []
idle.settimeout(None)
in_background(lambda: woken.append(outcome(idle.recv, 1)))
local = socket.create_server(("", 7200))
near, far = connect("127.0.0.1", 7200), local.accept()[0]
remembered = socket.gethostbyname("api.test")
""")
    child = fork()
    woken, sends, looped, accepted, by_old_answer = child.evaluate(f"""
sends = [outcome(connection.send, b"from the child") for connection in outward]
near.send(b"x")
again = connect({child.status()["address"]!r}, 7200)
accepted = local.accept()[1] == again.getsockname()
woken, sends, far.recv(1) == b"x", accepted, reach(remembered, {PORT})
""")
    assert woken == ["ECONNABORTED"]
    assert sends == ["ECONNABORTED"] * 2
    assert looped and accepted and by_old_answer == OK
    assert source.evaluate("woken, [outcome(exchange, c) for c in outward]") == [[], [OK, OK]]
    assert not any("child" in event["text"] for event in seen("data"))


@pytest.mark.soak
def test_the_sources_streams_are_unbroken_across_20_forks(source, fork, seen):
    source.evaluate(f"for host in ({LISTED!r}, 'api.test'): in_background(stream, host, {PORT})")
    lab.wait_for(lambda: len(streams(seen)) == 2, "the source's two streams")
    try:
        for _ in range(20):
            child = fork()
            fresh = [f"{child.name} reconnected"]
            lab.wait_for(lambda f=fresh: streams(seen).count(f) == 2, f"{child} to reconnect")
            child.delete(wait=False)
    finally:
        source.evaluate("streaming = False")

    lab.wait_for(lambda: [lines[-1] for lines in streams(seen)[:2]] == ["end"] * 2, "their ends")
    for *lines, _ in streams(seen)[:2]:
        assert lines == [f"{source.name} {number}" for number in range(len(lines))]
    assert len(streams(seen)) == 2 + 20 * 2
