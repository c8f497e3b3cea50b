"""Guests' rules hold whatever else happens on their node: a CNI, kube-proxy, or no husk at all."""

import json
import signal
from pathlib import Path

import pytest

import api
import lab
from egress import (
    CLUSTER_DNS,
    IN_CLUSTER,
    LISTED,
    NAMED,
    NODE,
    NODE_PORT,
    OK,
    REFUSED,
    RESET,
    SERVICE,
    SERVICE_NAME,
    UNLISTED,
    assert_reaches,
)
from outside import PORT
from ramet_lab import layout

# As Cilium's program does, it takes each packet before netfilter sees it.
REDIRECT = """
ip link add taken up type dummy
for device; do
  tc qdisc add dev $device ingress
  tc filter add dev $device ingress protocol ip u32 match u32 0 0 \\
    action mirred egress redirect dev taken
done
"""


def test_a_program_on_the_nodes_devices_gets_no_refused_packet(source):
    def taken():
        (action,) = json.loads(lab.node("tc", "-s", "-j", "action", "list", "action", "mirred"))[1][
            "actions"
        ]
        return action["stats"]["packets"]

    routes = json.loads(lab.node("ip", "-4", "-j", "route", "show", "table", "all"))
    # The lab reaches the node by its uplink.
    (uplink,) = json.loads(lab.node("ip", "-j", "route", "get", layout.HOST_ADDRESS))
    devices = {route["dev"] for route in routes} - {"lo", uplink["dev"]}
    assert devices == {"ramet0"}
    try:
        lab.node("sh", "-ec", REDIRECT, "sh", *devices)
        assert_reaches(source, {(each, 30080): REFUSED for each in (NODE, IN_CLUSTER, UNLISTED)})
        assert taken() == 0
        source.evaluate(f"send_from('0.0.0.0', {LISTED!r}, {PORT})")
        lab.wait_for(taken, "the packet that is allowed")
    finally:
        lab.node("sh", "-c", "tc qdisc del dev ramet0 ingress; ip link del taken")
    assert_reaches(source, {(LISTED, PORT): OK})


def test_a_flush_of_the_nodes_rules_lets_nothing_out(source, seen):
    source.evaluate(f"in_background(pester, {UNLISTED!r}, {PORT})")
    lab.node("sh", "-ec", "for i in 1 2 3 4 5; do nft flush ruleset; done")
    assert source.evaluate("pestering = False\nlen(pestered)") > 10
    lab.wait_for(lambda: "ramet" in lab.node("nft", "list", "tables"), "the node's table")
    assert_reaches(source, {(LISTED, PORT): OK})
    assert seen("datagram") == []


# What kube-proxy does in IPVS mode, for the cluster's DNS and for one Service.
IPVS = f"""
ip link add kube-ipvs0 type dummy
for address in 10.96.0.10 {SERVICE}; do ip address add $address/32 dev kube-ipvs0; done
ipvsadm -R <<END
-A -u 10.96.0.10:53
-a -u 10.96.0.10:53 -r {CLUSTER_DNS}:53 -m
-A -t {SERVICE}:5432
-a -t {SERVICE}:5432 -r {IN_CLUSTER}:{PORT} -m
END
echo 1 >/proc/sys/net/ipv4/vs/conntrack
nft 'table ip ipvs {{ chain c {{ type nat hook postrouting priority srcnat
  ip saddr {layout.SERVICE_CIDR} masquerade; }}; }}'
"""


def test_a_service_is_reached_by_name_and_by_address_under_ipvs(fork):
    dns = {
        "metadata": {"name": "kube-dns", "labels": {"k8s-app": "kube-dns"}},
        "spec": {"clusterIP": "10.96.0.10", "ports": [{"port": 53, "protocol": "UDP"}]},
    }
    services = "/api/v1/namespaces/kube-system/services"
    try:
        lab.node("sh", "-ec", IPVS)
        api.call("POST", services, dns)
        child = fork(network={"egress": [{"cidr": f"{SERVICE}/32"}, {"host": SERVICE_NAME}]})
        expected = {(SERVICE_NAME, 5432): OK, (SERVICE, 5432): OK, (SERVICE, NODE_PORT): REFUSED}
        assert_reaches(child, expected)
        assert child.evaluate(f"reach({SERVICE_NAME!r}, {NODE_PORT})") == RESET
    finally:
        api.call("DELETE", f"{services}/kube-dns", allow=404)
        lab.node("sh", "-c", "ipvsadm -C; ip link del kube-ipvs0; nft delete table ip ipvs")


def test_the_doctor_names_a_clash_of_ranges():
    def diagnosis():
        return lab.run("kubectl", "ramet", "doctor", check=False).stdout

    node = {"metadata": {"name": "clashing"}, "spec": {"podCIDRs": ["100.127.9.0/24"]}}
    try:
        api.call("POST", "/api/v1/nodes", node)
        lab.wait_for(lambda: "overlaps the cluster's 100.127.9.0/24" in diagnosis(), "the clash")
        assert "100.127." not in lab.node("ip", "route", "show", "table", "all")
    finally:
        api.call("DELETE", "/api/v1/nodes/clashing", allow=404)
    lab.wait_for(lambda: "overlaps" not in diagnosis(), "it to go")


@pytest.mark.last
def test_without_a_husk_rules_hold_and_nothing_gets_out_by_name(source, seen):
    source.evaluate(f"""
held = connect({LISTED!r}, {PORT})
hosts = [socket.gethostbyname("api.test"), {LISTED!r}, {NAMED!r}]
in_background(poll, [(host, {PORT}) for host in hosts])
""")
    lab.restart("husk")
    lab.wait_for(lambda: source.evaluate("polls[-1][0]") == OK, "the new husk's proxy")
    polls, held = source.evaluate("polling = False\npolls, outcome(exchange, held)")

    by_name, by_cidr, around_the_proxy = map(set, zip(*polls, strict=True))
    assert REFUSED in by_name
    assert (by_cidr, around_the_proxy, held) == ({OK}, {REFUSED}, OK)
    assert_reaches(source, {("api.test", PORT): OK, ("a.wild.test", PORT): OK})


@pytest.mark.last
def test_a_set_from_a_later_nft_stops_nothing(source, fork):
    def status_of_nft_after(change):
        script = Path(__file__).with_name("later_table.py").read_text()
        lab.node("python3", "-", change, input=script)
        return lab.run(lab.HACK_LAB, "node", "nft", "list", "ruleset", check=False).returncode

    try:
        assert status_of_nft_after("add") == 128 + signal.SIGSEGV
        lab.restart("husk")
        expected = {(LISTED, PORT): OK, ("api.test", PORT): OK, (UNLISTED, PORT): REFUSED}
        assert_reaches(fork(), expected)
        assert_reaches(source, expected)
    finally:
        assert status_of_nft_after("delete") == 0


@pytest.mark.last
def test_the_internet_is_closed_until_the_node_has_the_clusters_ranges(fork, seen):
    def await_refusals():
        def refusals():
            return lab.metric("ramet_egress_decisions_total", verdict="refused")

        before = refusals()
        lab.wait_for(lambda: refusals() > before + 5, "the guest to be refused")

    child = fork(network={"egress": [{"host": "*"}]})
    # Datagrams, since a connection that was open would just wait for the ranges.
    child.evaluate(f"pestering = True\nin_background(pester, {UNLISTED!r}, {PORT}, 0.05)")
    lab.wait_for(lambda: seen("datagram"), "the guest's datagrams")
    with lab.killed("operator"):
        lab.node("rm", "/data/state/network")
        lab.restart("husk")
        await_refusals()
        arrived = seen("datagram")
        await_refusals()
        assert seen("datagram") == arrived
    lab.wait_for(lambda: len(seen("datagram")) > len(arrived), "the internet to open")


@pytest.mark.last
def test_a_husk_that_blocks_more_resets_what_was_open_there(fork):
    child = fork()
    child.evaluate(f"held = connect({LISTED!r}, {PORT})")
    with lab.husk_flags(f"--blocked-cidr={LISTED}/32"):
        assert child.evaluate("outcome(held.recv, 1)") == RESET
