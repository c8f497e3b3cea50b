"""Other people's programs, with the internet's one rule."""

import zipfile
from pathlib import Path

import pytest

import lab
from ramet_lab import layout
from sandboxes import Sandbox

pytestmark = [pytest.mark.soak, pytest.mark.timeout(3600)]
URL, NPM_PORT = "http://mirror.test:7131", 7120


def add_wheel(files, name):
    (files / "simple" / name).mkdir(parents=True)
    with zipfile.ZipFile(files / "simple" / name / f"{name}-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{name}.py", "print('from pip')")
        wheel.writestr(
            f"{name}-1.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n"
        )
        wheel.writestr(f"{name}-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{name}-1.dist-info/RECORD", "")


def add_deb(files, name):
    root = files / "roots" / name
    (root / "DEBIAN").mkdir(parents=True)
    (root / name).write_text("from apt\n")
    fields = (
        f"Package: {name}\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: a test\n"
    )
    (root / "DEBIAN/control").write_text(fields)
    lab.run("dpkg-deb", "--root-owner-group", "--build", root, files)
    (files / "Packages").write_text(lab.run("env", "-C", files, "dpkg-scanpackages", ".").stdout)


def add_repository(files):
    lab.run("git", "init", files / "repository")
    (files / "repository/note").write_text("from git\n")
    git = (
        "git",
        "-C",
        files / "repository",
        "-c",
        "user.name=lab",
        "-c",
        "user.email=lab@mirror.test",
    )
    for words in ["add", "note"], ["commit", "-m", "Add a note"], ["update-server-info"]:
        lab.run(*git, *words)


FETCH = f"""
mkdir /$1.d; cd /$1.d
pip install -q --no-cache-dir --target . --trusted-host mirror.test --index-url {URL}/simple $1 >&2
python3 -m $1
echo 'deb [trusted=yes] {URL} ./' >/etc/apt/sources.list
{{ apt-get update && apt-get install $1; }} >&2
cat /$1
git clone -q {URL}/repository/.git repository; cat repository/note
echo {{}} >package.json
npm install --no-audit --cache cache --registry=http://mirror.test:{NPM_PORT} chalk >&2
ls node_modules/chalk/package.json
"""


def test_pip_apt_git_and_npm_fetch_in_a_sandbox_and_in_its_fork(ramet, web, machine_image):
    add_repository(web.files)
    for package in "first", "second":
        add_wheel(web.files, package)
        add_deb(web.files, package)
    name = ramet.new_name("sandbox", "open")
    ramet.cli(
        "run", name, "--image", machine_image, "--memory=1Gi", "--allow-internet", timeout=900
    )
    expected = ["from pip", "from apt", "from git", "node_modules/chalk/package.json"]
    npm = Path(__file__).parents[1] / "machine/npm_mirror.py", web.address, str(NPM_PORT)
    with lab.server("python3", *npm, layout.CACHE / "clients/npm/node_modules"):
        source = Sandbox(ramet, name)
        assert source.sh(FETCH, "first", timeout=1500).splitlines() == expected
        assert source.fork().sh(FETCH, "second", timeout=1500).splitlines() == expected
