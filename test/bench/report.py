"""Turns samples into tables: the targets, and then every figure."""

import math
import statistics

PEERS = ("qemu", "firecracker")


class NotMeasured(Exception):
    pass


def p95(values):
    return sorted(values)[math.ceil(0.95 * len(values)) - 1]


def number(value):
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def targets(samples):
    """Yields each target's name, a function that gives its figure, and its bound."""

    def p50(name):
        if not samples.get(name):
            raise NotMeasured
        return statistics.median(samples[name])

    def best_peer(name):
        measured = [f"{peer}.{name}" for peer in PEERS if samples.get(f"{peer}.{name}")]
        return min(map(p50, measured or [None]))

    def ratio(a, b):
        return lambda: p50(a) / p50(b)

    def peer_over(theirs, ours):
        return lambda: best_peer(theirs) / p50(ours)

    def over_allowance(measured, base, extra_ms, factor):
        return lambda: p50(measured) / max(p50(base) + extra_ms, factor * p50(base))

    for state in "fresh", "overwritten":
        fork, pause = f"small.{state}.fork_ms", f"small.{state}.client_pause_ms"
        yield f"Best peer's A ÷ fork, 256 MiB {state}", peer_over("a.fork_ms", fork), "≥", 20
        yield f"Best peer's B ÷ fork, 256 MiB {state}", peer_over("b.fork_ms", fork), "≥", 1
        yield f"Best peer's pause ÷ a client's, {state}", peer_over("a.pause_ms", pause), "≥", 50
        frozen = f"small.{state}.pause_ms"
        yield (
            f"Best peer's pause ÷ freeze to thaw, {state}",
            peer_over("a.pause_ms", frozen),
            "≥",
            50,
        )
    yield "Fork, 1 GiB fresh ÷ clean", ratio("large.fresh.fork_ms", "large.clean.fork_ms"), "≤", 2
    yield (
        "Copy ÷ pause, 1 GiB fresh in small pages",
        ratio("large.copy_ms", "large.small_pages.pause_ms"),
        "≥",
        20,
    )
    yield (
        "Pause, 1 GiB fresh in huge pages ÷ clean",
        ratio("large.fresh.pause_ms", "large.clean.pause_ms"),
        "≤",
        2,
    )
    yield (
        "Copy ÷ pause, 256 MiB overwritten",
        ratio("small.copy_ms", "small.overwritten.pause_ms"),
        "≥",
        10,
    )
    yield "Fork, depth 20 ÷ depth 1", ratio("depth_20.fork_ms", "depth_1.fork_ms"), "≤", 1.25
    yield "Fork, 200th ÷ 2nd", ratio("repeat_200.fork_ms", "repeat_2.fork_ms"), "≤", 1.25
    yield (
        "Node memory, after the 200th ÷ the 11th",
        ratio("repeat_200.node_mib", "repeat_2.node_mib"),
        "≤",
        1.05,
    )
    yield (
        "Time per child, 100 ÷ 16",
        lambda: 0.16 * ratio("children_100.fork_ms", "children_16.fork_ms")(),
        "≤",
        1.1,
    )
    yield (
        "Create to Ready ÷ the node's time plus 50 ms or 25%",
        over_allowance("ready.seen_ms", "ready.node_ms", 50, 1.25),
        "≤",
        1,
    )
    yield "Node memory per idle child, MiB", lambda: p50("idle.node_mib"), "≤", 6
    yield (
        "Gateway command ÷ twice a spawn, or that plus 5 ms",
        over_allowance("command.gateway_ms", "command.spawn_ms", 5, 2),
        "≤",
        1,
    )
    beside_streams = ratio("streams_200.command_ms", "streams_0.command_ms")
    yield "A command beside 200 idle streams ÷ beside none", beside_streams, "≤", 1.25
    yield (
        "A claim's first command ÷ three commands and a write",
        lambda: (
            p50("claim.first_command_ms")
            / (3 * p50("claim.later_command_ms") + p50("claim.write_ms"))
        ),
        "≤",
        1,
    )
    yield (
        "The operator's peak memory with 5,000 Sandboxes and a stand-in husk, MiB",
        lambda: p50("objects_5000.operator_mib") and max(samples["objects_5000.operator_mib"]),
        "≤",
        200,
    )
    yield "Its writes at rest", lambda: p50("objects_5000.writes_at_rest"), "≤", 0
    for what, figure in ("time", "each_ms"), ("processor time", "cpu_ms"):
        many, few = f"objects_5000.{figure}", f"objects_500.{figure}"
        yield f"Its {what} per object, at 5,000 ÷ at 500", ratio(many, few), "≤", 1.25
    yield "Second checkpoint after 16 MiB of writes, MiB", lambda: p50("branch.second_mib"), "≤", 32
    yield "Start from a loaded Branch ÷ fork", ratio("branch.start_ms", "branch.fork_ms"), "≤", 1.25
    for what, figure, bound in [
        ("time", "ms", 1.25),
        ("node memory", "node_mib", 1.05),
        ("disk", "disk_mib", 1.05),
    ]:
        first, last = f"rollback_1.{figure}", f"rollback_200.{figure}"
        yield f"Rollbacks, the last ten ÷ the first: {what}", ratio(last, first), "≤", bound


def render(samples):
    lines = ["| Target | Bound | Measured | Holds |", "|---|---|---|---|"]
    for name, figure, relation, bound in targets(samples):
        try:
            value = figure()
        except NotMeasured:
            continue
        holds = value >= bound if relation == "≥" else value <= bound
        lines.append(
            f"| {name} | {relation} {bound} | {number(value)} | {'yes' if holds else 'no'} |"
        )
    if idle := samples.get("idle.node_mib"):
        lines += [
            "",
            f"Idle children that fit in each GiB beyond their source: {1024 // idle[0]:.0f}",
        ]
    lines += ["", "| Figure | Samples | p50 | p95 |", "|---|---|---|---|"]
    for name, values in samples.items():
        middle = statistics.median(values)
        lines.append(f"| {name} | {len(values)} | {number(middle)} | {number(p95(values))} |")
    return "\n".join(lines) + "\n"
