"""Templates, built by `kubectl ramet build` and from manifests."""

import os

import pytest

import lab
from sandboxes import Object, Sandbox, manifest

DOCKERFILE = f"""
FROM {lab.BUSYBOX}
ARG GREETING=hello
ENV HOME_PAGE=/srv/www PATH=/srv/bin:$PATH
WORKDIR $HOME_PAGE
RUN echo $GREETING $(cat /proc/sys/kernel/random/uuid) | tee /first
USER app
COPY --chown=app . .
RUN id -un >>page && cat page
HEALTHCHECK CMD nc -w 1 127.0.0.1 8000 </dev/null
CMD ["httpd", "-f", "-p", "8000"]
"""


class Build(Object):
    KIND, READY = "templatebuild", "Saved"


@pytest.fixture(autouse=True)
def empty_cache(ramet):
    yield
    ramet.kubectl("delete", "templatebuilds", "--all")
    ramet.kubectl("delete", "branches", "-l", "ramet.dev/build-step")


def test_a_dockerfile_becomes_a_warm_template_and_is_rebuilt_from_what_changed(ramet, tmp_path):
    (tmp_path / "Dockerfile").write_text(DOCKERFILE)
    (tmp_path / "page").write_text("one ")
    (tmp_path / "large").write_bytes(os.urandom(3 << 20))
    build = ["build", "site", tmp_path, "--build-arg=GREETING=hi"]
    assert "\none app\n" in ramet.cli(*build).stderr
    name = ramet.new_name("sandbox", "site")
    ramet.cli("run", name, "--build", "site")
    first = Sandbox(ramet, name)
    state = "echo $USER $PWD $PATH $GREETING $(wget -qO- 127.0.0.1:8000/page)"
    assert first.sh(state) == "app /srv/www /srv/bin:/bin one app"
    assert first.sh("md5sum <large") == lab.run("md5sum", tmp_path / "large").stdout[:32] + "  -"

    assert ramet.cli(*build).stderr.endswith("All of it is in the cache\n")
    (tmp_path / "page").write_text("two ")
    shown = ramet.cli(*build).stderr
    assert "The cache has it up to step 3" in shown and "Step 3" not in shown
    second = ramet.sandbox(
        ramet.new_name("sandbox", "site"), source={"fromBuild": {"name": "site"}}
    )
    assert second.sh("cat /first") == first.sh("cat /first") and first.sh("cut -c-3 /first") == "hi"
    ramet.cli("restart", second.name)
    lab.wait_for(lambda: second.sh(state) == "app /srv/www /srv/bin:/bin two app", "its server")

    (tmp_path / "Dockerfile").write_text(DOCKERFILE + "RUN echo no such luck; exit 3\n")
    failed = ramet.cli(*build, check=False)
    assert failed.returncode == 1 and "\nno such luck\n" in failed.stderr
    assert (
        "Step 7 of 7, RUN echo no such luck; exit 3, failed: it exited with code 3" in failed.stderr
    )


def test_a_step_outlasts_the_operator_and_runs_once(ramet):
    step = "echo ran >>/count; echo before; mkfifo /go; cat /go; echo after"
    spec = {"source": {"image": lab.BUSYBOX}, "steps": [{"run": ["sh", "-c", step]}]}
    ramet.apply(manifest("patient", spec) | {"kind": "TemplateBuild"})
    build = Build(ramet, "patient")

    def log():
        return [entry["text"] for entry in build.get()["status"].get("log", [])]

    lab.wait_for(lambda: "before" in log(), "the step's output")
    lab.restart("operator")
    (builder,) = ramet.items("sandbox", "labelSelector=ramet.dev/build-step")
    ramet.cli(
        "exec",
        "-d",
        builder["metadata"]["name"],
        "--",
        "sh",
        "-c",
        "until [ -p /go ]; do :; done; : >/go",
    )
    build.wait_ready()
    assert log()[-2:] == ["before", "after"]
    group = ramet.sandbox(
        ramet.new_name("sandbox", "two"), source={"fromBuild": {"name": "patient"}}, replicas=2
    )
    assert Sandbox(ramet, f"{group.name}-1").sh("cat /count") == "ran"
