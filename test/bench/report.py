"""Turns samples into tables: the targets, and then every figure."""

import collections
import functools
import itertools
import math
import statistics

PEERS = ("qemu", "firecracker")


class NotMeasured(Exception):
    pass


def p95(values):
    return sorted(values)[math.ceil(0.95 * len(values)) - 1]


def number(value):
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def median_of(samples, name):
    if not samples.get(name):
        raise NotMeasured
    return statistics.median(samples[name])


def ratio_of(samples, a, b):
    return lambda: median_of(samples, a) / median_of(samples, b)


def counted_targets(samples):
    """Yields each target's name, a function that gives its figure, and its bound."""
    ratio = functools.partial(ratio_of, samples)
    heaps = {
        "clean": "nothing dirty",
        "fresh": "256 MiB fresh",
        "overwritten": "256 MiB overwritten",
    }
    for state, bound in ("clean", 0.75), ("fresh", 0.75), ("overwritten", 1):
        fork = ratio(f"small.{state}.fork_ms", "firecracker.b.fork_ms")
        yield f"Fork ÷ Firecracker's B, {heaps[state]}", fork, "≤", bound
    for state, bound in ("fresh", 300), ("overwritten", 200):
        pause = ratio("firecracker.a.pause_ms", f"small.{state}.client_pause_ms")
        yield f"Firecracker's pause in A ÷ a client's, {heaps[state]}", pause, "≥", bound
    writes = ratio("small.write_after_ms", "small.copy_ms")
    yield "The source writes to each page of 256 MiB after a fork ÷ a copy", writes, "≤", 0.4
    writes = ratio("older.write_after_ms", "small.copy_ms")
    yield "The same, for a source that has idled for 12 s", writes, "≤", 0.4
    for step, what in [
        ("tcp_in", "TCP into the guest"),
        ("tcp_out", "TCP out of it"),
        ("output", "A command's output"),
        ("disk_write", "Disk writes"),
        ("disk_read", "Disk reads"),
        ("disk_small_reads", "Small disk reads"),
    ]:
        yield f"{what} ÷ Firecracker", ratio(f"io.{step}_ms", f"firecracker.io.{step}_ms"), "≤", 1
    yield "Node memory per idle child, MiB", lambda: median_of(samples, "idle.node_mib"), "≤", 4
    sizes = {"large": "1.5 GiB with a heap of 1 GiB", "largest": "32 GiB"}
    for what, figure in ("Fork", "fork_ms"), ("Freeze to thaw", "pause_ms"):
        for (guest, size), state in itertools.product(sizes.items(), heaps):
            larger = ratio(f"{guest}.{state}.{figure}", f"small.{state}.{figure}")
            yield f"{what}, a guest of {size} ÷ of 512 MiB, {state}", larger, "≤", 1.5
        yield (
            f"{what}, depth 20 ÷ depth 1",
            ratio(f"depth_20.{figure}", f"depth_1.{figure}"),
            "≤",
            1.5,
        )


def scale_targets(samples):
    """10,000 Sandboxes on 200 stand-in nodes, against a tenth of each."""

    def growth(figure, share):
        ratio = ratio_of(samples, f"objects_10000.{figure}", f"objects_1000.{figure}")
        return lambda: share * ratio()

    def largest(figure):
        median_of(samples, f"objects_10000.{figure}")
        return max(samples[f"objects_10000.{figure}"])

    name = "The operator with 10,000 Sandboxes on 200 nodes"
    yield f"{name}: peak memory, MiB", lambda: largest("operator_mib"), "≤", 400
    yield f"{name}: writes at rest", lambda: largest("writes_at_rest"), "≤", 0
    for what, figure, share in [
        ("memory", "operator_mib", 0.1),
        ("processor time to start", "start_cpu_ms", 0.1),
        ("requests to start", "start_requests", 0.1),
        ("requests to run it", "requests", 1),
        ("processor time to run it", "cpu_ms", 1),
        ("time to run it", "each_ms", 1),
    ]:
        yield f"For each Sandbox, at 10,000 ÷ at 1,000: {what}", growth(figure, share), "≤", 1.25


def wall_targets(samples):
    """The same, for the wall clock."""
    p50, ratio = functools.partial(median_of, samples), functools.partial(ratio_of, samples)

    def over_allowance(measured, base, extra_ms, factor):
        return lambda: p50(measured) / max(p50(base) + extra_ms, factor * p50(base))

    def peer_over(theirs, ours):
        measured = [f"{peer}.{theirs}" for peer in PEERS if samples.get(f"{peer}.{theirs}")]
        return lambda: min(map(p50, measured or [None])) / p50(ours)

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
    for what, way, figure in ("apply to Ready", "apply", "ready"), ("an SDK's fork", "sdk", "fork"):
        wider = ratio(f"{way}_100.{figure}_ms", f"{way}_10.{figure}_ms")
        yield f"Time per child of {what}, 100 ÷ 10", lambda wider=wider: wider() / 10, "≤", 1.1
    yield (
        "Create to Ready ÷ the node's time plus 50 ms or 25%",
        over_allowance("ready.seen_ms", "ready.node_ms", 50, 1.25),
        "≤",
        1,
    )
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
    yield from scale_targets(samples)
    yield "Second checkpoint after 16 MiB of writes, MiB", lambda: p50("branch.second_mib"), "≤", 32
    yield "Start from a loaded Branch ÷ fork", ratio("branch.start_ms", "branch.fork_ms"), "≤", 1.25
    for what, figure, bound in [
        ("time", "ms", 1.25),
        ("node memory", "node_mib", 1.05),
        ("disk", "disk_mib", 1.05),
    ]:
        first, last = f"rollback_1.{figure}", f"rollback_200.{figure}"
        yield f"Rollbacks, the last ten ÷ the first: {what}", ratio(last, first), "≤", bound
    for what in "diff", "merge":
        many, few = f"among_200000.{what}_ms", f"among_2000.{what}_ms"
        yield f"A {what} of ten files, among 200,000 ÷ among 2,000", ratio(many, few), "≤", 1.25
    yield from image_targets(samples)


def image_targets(samples):
    ratio = functools.partial(ratio_of, samples)
    for what, figure in ("disk", "disk_mib"), ("download", "download_mib"):
        ten = ratio(f"images_10.{figure}", f"images_1.{figure}")
        yield f"Ten images on one base ÷ one: {what}", ten, "≤", 1.5
    for what, figure in ("read", "read_mib"), ("stored", "disk_mib"):
        first = ratio(f"checkpoint.first.{figure}", "checkpoint.image_mib")
        yield f"First checkpoint after 8 MiB of writes ÷ its 1 GiB image: {what}", first, "≤", 0.2
    second = ratio("checkpoint.second.push_mib", "checkpoint.first.push_mib")
    yield "Push of the next checkpoint ÷ of the first", second, "≤", 0.1
    for what, figure, bound in ("time per file", "each_ms", 1.25), ("peak memory", "peak_mib", 3):
        larger = ratio(f"files_500000.{figure}", f"files_50000.{figure}")
        yield f"An image of 5 GiB and 500,000 files ÷ a tenth of it: {what}", larger, "≤", bound


def render(targets, samples):
    lines = ["| Target | Bound | Measured | Holds |", "|---|---|---|---|"]
    for name, figure, relation, bound in targets:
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


def render_profile(samples):
    """For each measurement its counts, and the mean time of its processes and their functions."""
    spent = collections.defaultdict(collections.Counter)
    for key, values in samples.items():
        if key.startswith("@"):
            name, process, function = key[1:].split("|")
            spent[name][process, function] = sum(values) / len(samples[f"{name}.all_calls"])
    lines = []
    for name, places in spent.items():
        counts = (
            f"{number(median_of(samples, f'{name}.all_{what}'))} {words}"
            for what, words in [("exits", "exits"), ("faults", "faults"), ("calls", "system calls")]
        )
        lines += [f"## {name}", "", f"On the node: {', '.join(counts)}.", ""]
        lines += ["| Process | Function | Instructions, millions |", "|---|---|---|"]
        processes = collections.Counter()
        for (process, function), millis in places.items():
            processes[process, "**its guest**" if "guest: " in function else "**all else**"] += (
                millis
            )
        for (process, function), millis in processes.most_common(8) + places.most_common(25):
            lines.append(f"| {process} | {function} | {number(millis)} |")
        lines.append("")
    return "\n".join(lines)
