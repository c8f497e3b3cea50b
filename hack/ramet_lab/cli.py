"""The commands of hack/lab."""

import argparse
import contextlib
import dataclasses
import fcntl
import os
import shlex
import shutil
import sys
from collections.abc import Iterator
from typing import BinaryIO

from . import bochs, chart, cluster, layout, network, nodes, pki, programs, registry, remote
from .layout import ALL_NODES, CACHE, STATE, TOOLS, LabError, nodes_in_use
from .processes import NAMESPACES, Daemon, all_daemons, inside

# Written last, so that a lab whose creation was cut short is made again.
_CREATED = STATE / "created"


def _progress(message: str) -> None:
    print(message, flush=True)


@contextlib.contextmanager
def _exclusive() -> Iterator[None]:
    STATE.mkdir(mode=0o700, parents=True, exist_ok=True)
    directory = os.open(STATE, os.O_RDONLY)
    fcntl.flock(directory, fcntl.LOCK_EX)
    yield
    os.close(directory)


def _is_up() -> bool:
    return _CREATED.exists() and NAMESPACES.pid() is not None


def _require_up() -> None:
    if not _is_up():
        raise LabError("the lab is not running; start it with hack/lab up")


def _destroy() -> None:
    if any(STATE.iterdir()) and not NAMESPACES.log.exists():
        raise LabError(f"{STATE} holds files that are not a lab's; choose another RAMET_LAB_DIR")
    for daemon in all_daemons():
        daemon.kill()
    for path in sorted(STATE.iterdir(), key=lambda path: path == NAMESPACES.log):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()


def _create(helm: bool) -> None:
    _destroy()
    network.start()
    if helm:
        layout.HELM_MARK.touch()
    pki.create()
    cluster.write_kubeconfigs()
    (STATE / "bin").mkdir()
    for tool in ("helm", "kubectl"):
        (STATE / "bin" / tool).symlink_to(TOOLS / tool)
    (STATE / "bin/kubectl-ramet").symlink_to("../build/bin/kubectl-ramet")
    _CREATED.touch()


def _remember_build() -> None:
    build = layout.build_directory()
    (STATE / "build").unlink(missing_ok=True)
    (STATE / "build").symlink_to(build)


def _set_node_count(count: int) -> None:
    for node in nodes_in_use()[count:]:
        nodes.remove(node)
        cluster.kubectl(
            "delete",
            "--ignore-not-found",
            "-n",
            layout.SYSTEM_NAMESPACE,
            programs.lease_of(node),
            f"node/{node.name}",
        )
    layout.NODE_COUNT_FILE.write_text(str(count))


def _set_hardware(args: argparse.Namespace) -> None:
    """Of the last node. What no flag names stays as it is."""
    node = nodes_in_use()[-1]
    flags = {field.name: getattr(args, field.name) for field in dataclasses.fields(node.hardware)}
    if changes := {name: value for name, value in flags.items() if value}:
        nodes.set_hardware(node, dataclasses.replace(node.hardware, **changes))


def _start_ramet() -> None:
    if layout.uses_helm():
        _progress("Starting the kubelet")
        for node in nodes_in_use():
            chart.start_kubelet(node)
        _progress("Building the images, and installing the chart")
        chart.install()
        return
    _progress("Starting the husk and the operator")
    for node in nodes_in_use():
        programs.register(node)
        programs.ensure_husk(node)
    programs.ensure_operator()


def _add_machine_image() -> None:
    if not (CACHE / "machine-image/.recipe").exists():
        raise LabError("the image machine is missing; run hack/setup --soak")
    _progress("Adding the images machine and jupyter")
    converted = nodes.uncached(registry.add_machine_image())
    for node in nodes_in_use():
        nodes.output(node, "cp", "-ruT", "--sparse=always", converted, "/data/images")


def up(args: argparse.Namespace) -> int:
    if not (CACHE / "images/.recipe").exists() and args.only != "cluster":
        raise LabError("the lab's tools and images are missing; run hack/setup")
    if args.helm and args.processor in bochs.MODELS:
        raise LabError("a node in Bochs is too small and too slow for --helm")
    with _exclusive():
        if not _is_up():
            _create(args.helm)
        if args.helm != layout.uses_helm():
            raise LabError(
                f"the lab is up {'without' if args.helm else 'with'} --helm; run hack/lab down"
            )
        _remember_build()
        if args.nodes:
            _set_node_count(args.nodes)
        _set_hardware(args)
        if args.only != "cluster":
            for node in nodes_in_use():
                _progress(f"Starting {node.name} ({nodes.describe(node)})")
                nodes.power_on(node)
        _progress("Starting etcd, the API server and the controllers")
        cluster.start()
        if not args.helm:
            programs.create_system_namespace()
            programs.grant_operator_its_roles()
        if args.only != "cluster":
            _progress("Starting the registry")
            registry.start()
            _progress("Waiting for the node to boot")
            for node in nodes_in_use():
                nodes.wait_for_boot(node)
        if not args.only:
            _start_ramet()
        if args.machine_image:
            _add_machine_image()
    _progress('The lab is up. To use it: eval "$(hack/lab env)"')
    return 0


def down(_: argparse.Namespace) -> int:
    with _exclusive():
        _destroy()
        STATE.rmdir()
    return 0


def env(_: argparse.Namespace) -> int:
    _require_up()
    print(f"export KUBECONFIG={shlex.quote(str(layout.KUBECONFIG))}")
    print(f'export PATH={shlex.quote(str(STATE / "bin"))}:"$PATH"')
    print(f"export RAMET_LAB_REGISTRY={layout.REGISTRY}")
    return 0


def _writer(stream: BinaryIO) -> remote.Sink:
    return lambda data: (stream.write(data), stream.flush())


def node(args: argparse.Namespace) -> int:
    _require_up()
    target = next(node for node in ALL_NODES if node.name == args.node)
    stdout, stderr = _writer(sys.stdout.buffer), _writer(sys.stderr.buffer)
    return remote.call(target, [args.program, *args.args], sys.stdin.fileno(), stdout, stderr)


def net(args: argparse.Namespace) -> int:
    _require_up()
    argv = inside(args.program, *args.args)
    os.execvp(argv[0], tuple(argv))


def restart(args: argparse.Namespace) -> int:
    _require_up()
    with _exclusive():
        _remember_build()
        if args.part == "nodes":
            for node in nodes_in_use():
                nodes.cut_power(node)
                nodes.power_on(node)
            for node in nodes_in_use():
                nodes.wait_for_boot(node)
            _start_ramet()
        elif args.part == "api-server":
            cluster.API_SERVER.kill()
            cluster.start_api_server()
        elif layout.uses_helm():
            chart.restart(args.part)
        elif args.part == "operator":
            programs.restart_operator()
        else:
            for node in nodes_in_use():
                programs.restart_husk(node)
    return 0


def kill(args: argparse.Namespace) -> int:
    _require_up()
    Daemon(args.part).kill()
    return 0


def logs(args: argparse.Namespace) -> int:
    names = sorted({"husk", "operator", *(daemon.name for daemon in all_daemons())})
    for name in args.names or ["husk", "operator"]:
        if name not in names:
            raise LabError(f"there is no log of {name}, only of {', '.join(names)}")
        if name in ("husk", "operator") and layout.uses_helm():
            text = chart.log(name)
        elif name == "husk":
            text = "".join(programs.husk_log(node) for node in nodes_in_use())
        else:
            text = Daemon(name).log.read_text(errors="replace")
        for line in text.splitlines()[-args.tail :]:
            print(f"{name}: {line}")
    return 0


def _add_hardware_flags(command: argparse.ArgumentParser) -> None:
    group = command.add_argument_group("the last node's hardware; a change cuts its power")
    group.add_argument(
        "--processor",
        choices=["default", "no-xsave", *bochs.MODELS],
        help="Intel's run in Bochs; a change also empties the node's disk",
    )
    group.add_argument("--kernel", choices=list(layout.NODE_KERNELS), help="at first 6.12")
    group.add_argument(
        "--mitigations", choices=["on", "off"], help="of the node and its guests; at first off"
    )


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="hack/lab", description="Real Kubernetes and a node with real KVM, on this machine."
    )
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    commands = {}
    for function, summary in [
        (up, "start what is not running, and restart what has been rebuilt"),
        (env, "print the shell variables for using the lab"),
        (node, "run a command as root on a node"),
        (net, "run a command in the lab's network namespace"),
        (restart, "SIGKILL one part of the lab, and start its present build"),
        (kill, "SIGKILL one part of the lab, until the next up or restart"),
        (logs, "print logs"),
        (down, "stop the lab and delete its state"),
    ]:
        commands[function] = subparsers.add_parser(function.__name__, help=summary)
        commands[function].set_defaults(function=function)

    commands[up].add_argument(
        "--only",
        choices=["cluster", "node"],
        help="start only the control plane, or that and the node, without Ramet's programs",
    )
    commands[up].add_argument(
        "--nodes",
        type=int,
        choices=[1, 2],
        help="adds or destroys the second; at first there is one",
    )
    commands[up].add_argument(
        "--helm", action="store_true", help="run a kubelet, and install the chart and its images"
    )
    commands[up].add_argument(
        "--machine-image", action="store_true", help="add the images machine and jupyter"
    )
    _add_hardware_flags(commands[up])
    node_names = [node.name for node in ALL_NODES]
    commands[node].add_argument("-n", dest="node", choices=node_names, default=node_names[0])
    for function in (node, net):
        commands[function].add_argument("program")
        commands[function].add_argument("args", nargs=argparse.REMAINDER)
    commands[restart].add_argument("part", choices=["operator", "husk", "nodes", "api-server"])
    commands[kill].add_argument("part", choices=["operator", "registry", *node_names])
    commands[logs].add_argument("names", nargs="*", help="by default, husk and operator")
    commands[logs].add_argument("--tail", type=int, default=0, help="only this many lines of each")
    return parser


def main() -> int:
    args = _parser().parse_args()
    try:
        return int(args.function(args))
    except LabError as error:
        print(f"hack/lab: {error}", file=sys.stderr)
        return 125
    except (KeyboardInterrupt, BrokenPipeError):
        return 130
