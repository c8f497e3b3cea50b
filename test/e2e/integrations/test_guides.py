"""The commands of docs/guides.md, as they are written there."""

import json
import re

import pytest

import lab
from ramet_lab import layout

GUIDES = re.findall(r"```sh\n(.*?)```", (layout.CHECKOUT / "docs/guides.md").read_text(), re.DOTALL)


@pytest.fixture
def follow(ramet, tmp_path):
    config = json.loads(layout.KUBECONFIG.read_text())
    config["contexts"][0]["context"]["namespace"] = ramet.name
    (tmp_path / "config").write_text(json.dumps(config))
    (tmp_path / "examples").symlink_to(layout.CHECKOUT / "examples")

    def run(example):
        (script,) = [guide for guide in GUIDES if example in guide]
        env = {"KUBECONFIG": str(tmp_path / "config"), "PYTHONDONTWRITEBYTECODE": "1"}
        shell = ["env", "-C", tmp_path, "bash", "-ec", f'PATH=$PATH:"$1"\n{script}', "bash"]
        return lab.run(*shell, layout.TOOLS, env=env, timeout=1500).stdout

    yield run
    ramet.kubectl("delete", "sandboxes", "--all")


def names(ramet):
    return sorted(item["metadata"]["name"] for item in ramet.get("sandboxes,branches")["items"])


def test_best_of_n(ramet, follow, tmp_path):
    follow("best_of_n")
    assert (tmp_path / "result/quality").read_text() == "7\n"
    lab.wait_for(lambda: len(names(ramet)) == 2, "the other tries to go")
    assert re.fullmatch(r"try-\w+-1 work", " ".join(names(ramet)))
    assert ramet.cli("exec", "work", "--", "cat", "/src/quality").stdout == "0\n"


@pytest.mark.soak
def test_three_fixes(ramet, follow):
    assert follow("three_fixes").endswith("-expr $1 - $2\n+expr $1 + $2\nM\t/app/add\n42\n")
    ramet.kubectl("delete", "branches", "-l", "ramet.dev/before-merge-into")
    lab.wait_for(lambda: names(ramet) == ["app"], "the forks to go")


def test_rollouts(ramet, follow):
    lines = [json.loads(line) for line in follow("rollouts").splitlines() if line.startswith("{")]
    assert {line["episode"]: line["output"] for line in lines} == {
        episode: f"start\nstep {episode}\n" for episode in range(5)
    }
    assert names(ramet) == ["world"]


@pytest.mark.soak
@pytest.mark.timeout(1800)
def test_a_database_for_each_test(follow):
    assert "2 passed" in follow("database")
