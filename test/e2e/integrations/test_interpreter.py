"""The code interpreter's protocol, contexts and languages, on the host."""

import json
import re

import pytest

import interpreter
from ramet_lab import layout

BOTH = pytest.mark.parametrize("language", ["python", "bash"])
SHOW = {
    "python": "import os; print(os.getenv('{0}', 'unset'))",
    "bash": "printenv {0} || echo unset",
}
SHOW_KEPT = {"python": "print(globals().get('kept', ''))", "bash": "echo $kept"}
AWKWARD = "two\nlines = $(touch made) `touch made` '\" \\ é"


@pytest.fixture(scope="module", autouse=True)
def running_lab():
    """These need none."""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with interpreter.serve(tmp_path_factory.mktemp("interpreter"), FIRST="secret") as served:
        yield served


def show(server, language, name, **fields):
    return server.run(SHOW[language].format(name), language=language, **fields).stdout[:-1]


def test_it_starts_with_python_alone_and_no_large_library(tmp_path):
    with interpreter.serve(tmp_path) as fresh:
        assert fresh.call("GET", "/health")[0] == 200
        (context,) = json.loads(fresh.call("GET", "/contexts")[1])
        assert (context["language"], context["cwd"]) == ("python", str(fresh.home))
        ran = fresh.run("import sys; {'numpy', 'pandas', 'matplotlib', 'PIL'} & set(sys.modules)")
        assert ran.text == "set()"
        assert ran.of("number_of_executions")[0]["execution_count"] == 1


@pytest.mark.parametrize(
    ("code", "text"),
    [
        ("total = 40\ntotal + 2", "42"),
        ("'a string'", "a string"),
        ("['a string']", "['a string']"),
        ("total = 1", None),
        ("", None),
        ("\n    import asyncio\n    await asyncio.sleep(0, 7)\n", "7"),
    ],
)
def test_the_last_expression_is_the_result(server, code, text):
    assert server.run(code).text == text


def test_output_keeps_its_order_with_child_processes_and_results(server):
    ran = server.run(
        "import os, sys; print('a'); os.system('echo b; echo c >&2'); print('d', end='')\n"
        "display(1); sys.stdout.buffer.write(b'\\xff'); 2"
    )
    assert (ran.stdout, ran.stderr) == ("a\nb\nd\ufffd", "c\n")
    before = ran.events[: ran.events.index(ran.of("result")[0])]
    assert interpreter.Execution(before).stdout.startswith("a\nb\nd")


def test_much_output_and_many_results_arrive_whole(server):
    assert server.run("print('é€' * 2_000_000)").stdout == "é€" * 2_000_000 + "\n"
    ran = server.run("for i in range(2500): display({'text/plain': 'x' * 2000}, raw=True)")
    assert len(ran.of("result")) == 2500


def test_a_client_that_does_not_read_holds_the_cell_up(server):
    flood = "for written in range(10_000): print('x' * 100_000)"
    with server.running(flood):
        server.run("sleep 1", language="bash")
    assert int(server.run("written").text) < 500


def test_a_background_process_can_write_between_cells(server):
    server.run("import subprocess; job = subprocess.Popen('seq 500000; touch done', shell=True)")
    ran = server.run("until [ -e done ]; do sleep 0.05; done; echo over", language="bash")
    assert ran.stdout == "over\n"


def test_an_error_has_a_plain_traceback_with_the_cells_lines(server):
    error = server.run("def divide():\n    return 1 / 0\ndivide()").error
    assert (error["name"], error["value"]) == ("ZeroDivisionError", "division by zero")
    assert "return 1 / 0" in error["traceback"]
    assert "\x1b" not in error["traceback"]
    assert server.run("1 +").error["name"] == "SyntaxError"
    assert server.run("input()").error["name"] == "StdinNotImplementedError"


def test_python_keeps_its_state_through_exit_and_a_closed_output(server):
    ran = server.run("kept = 1; exit(3); kept = 2")
    assert (ran.error["name"], ran.error["value"], ran.stderr) == ("SystemExit", "3", "")
    server.run("import sys; sys.stdout.close()")
    assert server.run("print(kept)").stdout == "1\n"


def test_bash_keeps_its_state_through_failures(server):
    def bash(code):
        return server.run(code, language="bash")

    assert not bash("set -e; declare -A a=([k]=v); f() { echo $1; }; cd /usr; PS1=x").error
    for code, status in ("(exit 3)", "3"), ("if then", "2"), ("echo 'open", "2"), ("${no?}", "1"):
        assert bash(code).error["value"] == status
    ran = bash("cat; f ${a[k]}; pwd; cd; printf oops >&2; sleep 0 &")
    assert (ran.stdout, ran.stderr, ran.error) == ("v\n/usr\n", "oops", None)


@BOTH
def test_the_sandboxes_variables_are_set_and_a_cells_own_last_for_that_cell(server, language):
    server.run("", language=language)
    server.become_another_sandbox(TOKEN=AWKWARD)
    assert show(server, language, "TOKEN") == AWKWARD
    assert show(server, language, "RAMET_SANDBOX") == f"box-{server.generation}"
    for name, after in ("TOKEN", AWKWARD), ("OTHER", "unset"):
        assert show(server, language, name, env_vars={name: AWKWARD * 2}) == AWKWARD * 2
        assert show(server, language, name) == after
    assert not (server.home / "made").exists()


@BOTH
def test_a_fork_drops_its_sources_variables_and_keeps_those_that_cells_set(server, language):
    server.become_another_sandbox(TOKEN="secret")
    export = {"python": "import os; os.environ['OWN'] = 'mine'", "bash": "export OWN=mine"}
    server.run(export[language], language=language)
    server.become_another_sandbox()
    values = [show(server, language, name) for name in ("TOKEN", "FIRST", "OWN")]
    assert values == ["unset", "unset", "mine"]
    context = server.context(language=language)
    assert server.run(SHOW[language].format("FIRST"), context_id=context).stdout == "unset\n"


@pytest.mark.parametrize("file", ["name", "generation"])
@pytest.mark.parametrize(
    ("language", "seed", "draw"),
    [
        ("python", "import random; random.seed(1)", "print(random.random())"),
        ("python", "import numpy; numpy.random.seed(1)", "print(numpy.random.rand())"),
        ("bash", "RANDOM=1", "echo $RANDOM $RANDOM $RANDOM"),
    ],
)
def test_a_fork_keeps_its_variables_and_gets_new_random_numbers(server, language, seed, draw, file):
    def first_draw(fork):
        server.run(f"kept=7; {seed}", language=language)
        if fork:
            (server.sandbox / file).write_text((server.sandbox / file).read_text().strip() + "0\n")
        return server.run(draw, language=language).stdout

    assert first_draw(fork=False) == first_draw(fork=False)
    assert len({first_draw(fork) for fork in (False, True, True)}) == 3
    assert server.run(SHOW_KEPT[language], language=language).stdout == "7\n"


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("python", "print()\nwhile True: pass"),
        ("python", "import time; print(); time.sleep(1000)"),
        ("python", "import subprocess; subprocess.run('echo; exec sleep 1000', shell=True)"),
        ("bash", "f() { while :; do :; done; }; echo; while :; do f; done"),
        ("bash", "echo; while :; do /bin/true; done"),
        ("bash", "sh -c 'echo; exec sleep 1000'; kept=overrun"),
    ],
)
def test_a_hang_up_interrupts_the_cell_and_keeps_the_variables(server, language, code):
    server.run("kept=8", language=language)
    with server.running(code, language=language, env_vars={"BRIEF": "1"}):
        pass
    ran = server.run(SHOW_KEPT[language], language=language)
    assert (ran.stdout, ran.stderr, ran.error) == ("8\n", "", None)
    assert show(server, language, "BRIEF") == "unset"


def test_a_waiting_cell_that_is_abandoned_never_runs_and_interrupts_no_other(server):
    wait = "import os, time; kept = 1; print()\nwhile not os.path.exists('go'): time.sleep(0.01)"
    with server.running(wait) as first:
        with server.open("POST", "/execute", {"code": "kept = 2"}):
            pass
        server.run("touch go", language="bash")
        assert not interpreter.read_events(first).error
    assert server.run("kept").text == "1"


def test_a_cell_that_ignores_interrupts_costs_the_state_and_the_next_is_told(tmp_path):
    with interpreter.serve(tmp_path, "--interrupt-timeout=0.3") as hasty:
        with hasty.running("kept=1; trap '' INT; echo; sleep 1000", language="bash"):
            pass
        ran = hasty.run("echo $kept", language="bash")
        assert ran.stdout == "\n"
        assert re.search("ignored interrupts.*state was lost", ran.stderr)


@pytest.mark.parametrize(
    ("language", "code", "reason"),
    [
        ("python", "import os; print('last'); os._exit(1)", "exited with status 1"),
        ("bash", "echo last; exit 3", "exited with status 3"),
        ("bash", "echo last; kill -9 $$", "was killed"),
    ],
)
def test_an_interpreter_that_ends_comes_back_and_says_so(server, language, code, reason):
    server.run("kept=9", language=language)
    ran = server.run(code, language=language)
    assert (ran.stdout, ran.error["name"]) == ("last\n", "StateLost")
    assert re.search(f"{reason}.*state was lost", ran.error["value"])
    ran = server.run(SHOW_KEPT[language], language=language)
    assert (ran.stdout, ran.stderr, ran.error) == ("\n", "", None)


def test_an_end_between_cells_is_told_to_the_next(server):
    pid = server.run("echo $$", language="bash").stdout.strip()
    server.run(
        f"import os, time; os.kill({pid}, 9)\nwhile os.path.exists('/proc/{pid}'): time.sleep(0.01)"
    )
    ran = server.run("echo back", language="bash")
    assert ran.stdout == "back\n"
    assert "state was lost" in ran.stderr


@BOTH
def test_a_context_is_apart_and_can_be_restarted_or_removed_while_busy(server, language, tmp_path):
    (tmp_path / "json.py").write_text("raise SystemExit('this is not the standard library')")
    server.run("kept=1", language=language)
    context = server.context(language=language, cwd=str(tmp_path))
    listed = json.loads(server.call("GET", "/contexts")[1])
    assert listed[-1] == {"id": context, "language": language, "cwd": str(tmp_path)}
    busy = {"python": "kept = 2; print()\nwhile True: pass", "bash": "kept=2; echo; sleep 1000"}
    where = {"python": "import os; print(os.getcwd())", "bash": "pwd"}

    for method, path in ("POST", "/restart"), ("DELETE", ""):
        ran = server.run(f"{SHOW_KEPT[language]}; {where[language]}", context_id=context)
        assert (ran.stdout, ran.stderr) == (f"\n{tmp_path}\n", "")
        with server.running(busy[language], context_id=context) as response:
            assert server.call(method, f"/contexts/{context}{path}")[0] == 204
            assert interpreter.read_events(response).error["name"] == "StateLost"
    assert server.call("POST", "/execute", {"code": "", "context_id": context})[0] == 404
    assert server.run(SHOW_KEPT[language], language=language).stdout == "1\n"


def test_a_context_whose_directory_is_gone_says_why_it_cannot_start(server, tmp_path):
    context = server.context(language="bash", cwd=str(tmp_path))
    tmp_path.rmdir()
    status, text = server.call("POST", f"/contexts/{context}/restart")
    assert status == 500
    assert str(tmp_path) in text
    assert str(tmp_path) in server.run("", context_id=context).error["value"]


def test_contexts_are_limited(tmp_path):
    with interpreter.serve(tmp_path) as fresh:
        answers = [fresh.call("POST", "/contexts", {"language": "bash"}) for _ in range(64)]
        assert [status for status, _ in answers] == [200] * 63 + [429]


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [
        ("/execute", {"code": "1", "language": "java"}, 501, "'java'"),
        ("/contexts", {"language": "r"}, 501, "'r'"),
        ("/elsewhere", {}, 501, "POST /elsewhere"),
        ("/execute", b"{", 400, "not JSON"),
        ("/execute", b"[]", 400, "object"),
        ("/execute", {}, 400, "code must be a string"),
        ("/execute", {"code": "\ud800"}, 400, "Unicode"),
        ("/execute", {"code": "x" * (16 << 20)}, 413, "16 MiB"),
        ("/execute", {"code": "", "env_vars": {"A": 1}}, 400, "value of A"),
        ("/execute", {"code": "", "env_vars": {"A": "\0"}}, 400, "NUL"),
        ("/execute", {"code": "", "env_vars": {"A=": ""}}, 400, "'A='"),
        ("/execute", {"code": "", "language": "bash", "env_vars": {"a[0]": ""}}, 400, "'a[0]'"),
        ("/execute", {"code": "", "language": "bash", "context_id": "x"}, 400, "not both"),
        ("/contexts", {"cwd": "/no/such"}, 400, "/no/such"),
        ("/contexts/nothing/restart", {}, 404, "'nothing'"),
    ],
)
def test_a_bad_request_is_told_what_is_wrong(server, path, body, status, words):
    answer = server.call("POST", path, body)
    assert answer[0] == status
    assert words in answer[1]


def test_the_labs_image_has_all_that_the_dockerfile_installs():
    dockerfile = (interpreter.EXAMPLE / "Dockerfile").read_text()
    wanted = re.search(r"set -- ([^;]+);", dockerfile)[1].replace("\\", "").split()
    recipe = (layout.CHECKOUT / "hack/images").read_text().partition("the image jupyter")[2]
    lists = re.findall(r"packages\+?=,?(\S+)", recipe.partition("add_image")[0])
    assert sorted(wanted) == sorted(",".join(lists).split(","))
