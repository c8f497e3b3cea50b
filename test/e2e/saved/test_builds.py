"""Templates, built by `kubectl ramet build` and from manifests."""

import datetime
import os

import pytest

import api
import lab
from made_images import push_privately
from ramet_lab import layout
from sandboxes import Branch, Object, Sandbox, manifest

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


def test_a_build_pulls_with_its_secret_and_its_uploads_have_a_bound(
    ramet, private_registry, tmp_path
):
    image, context = f"{layout.SPARE_REGISTRY}/team/base", tmp_path / "context"
    push_privately(image)
    context.mkdir()
    (context / "Dockerfile").write_text(f"FROM {image}\nCOPY page /\n")
    (context / "page").write_text(str(tmp_path))
    build = ["build", "private", context, f"--pull-secret={private_registry[0][0]['name']}"]
    folder = f"/data/state/uploads/{ramet.name}"

    for others in "seq 4097 | xargs touch", "truncate -s 32G large":
        lab.node("sh", "-ec", f'rm -rf "$0"; mkdir -p "$0"; cd "$0"; {others}', folder)
        refused = ramet.cli(*build, check=False)
        assert refused.returncode == 1 and "have reached 32768 MiB or 4096 files" in refused.stderr
    lab.node("touch", "-d", "1 hour ago", f"{folder}/large")
    ramet.cli(*build)
    assert "large" not in lab.node("ls", folder)
    made = ramet.sandbox(
        ramet.new_name("sandbox", "made"), source={"fromBuild": {"name": "private"}}
    )
    assert made.sh("cat /page") == str(tmp_path)


@pytest.mark.soak
@pytest.mark.timeout(3600)
def test_an_upload_of_over_8_gib_is_refused_and_leaves_nothing(ramet, tmp_path):
    ramet.apply(manifest("greedy", {}) | {"kind": "TemplateBuild"})
    build = Build(ramet, "greedy")
    lab.wait_for(lambda: build.get().get("status", {}).get("tokenSecretName"), "its token")
    with (tmp_path / "large").open("w") as file:
        file.truncate((8 << 30) + 1)
    url = f"http://{layout.HOST_ADDRESS}:8080/uploads/large?build={build.get()['metadata']['uid']}"
    send = ["curl", "-s", "--noproxy", "*", f"-HX-Access-Token: {build.token()}", "-T"]
    assert "at most 8192 MiB" in lab.net(*send, tmp_path / "large", url, timeout=3500)
    assert lab.node("find", "/data/state/uploads", "-size", "+1G") == ""


def test_the_cache_goes_by_age_and_then_by_size_but_a_result_stays(ramet):
    def cached():
        return {
            each["metadata"]["name"]
            for each in ramet.items("branch", "labelSelector=ramet.dev/build-step")
        }

    steps = [{"run": ["sh", "-c", f"echo {word} >>/steps"]} for word in ("old", "idle", "last")]
    spec = {"source": {"image": lab.BUSYBOX}, "steps": steps}
    ramet.apply(manifest("aging", spec) | {"kind": "TemplateBuild"})
    result = Build(ramet, "aging").wait_ready().status()["branch"]
    old, idle = (Branch(ramet, name) for name in sorted(cached() - {result}))
    folders = old.folder(), idle.folder()
    for name, hours in (old.name, 8 * 24), (idle.name, 1), (result, 8 * 24):
        used = datetime.datetime.now(datetime.UTC) - datetime.timedelta(hours=hours)
        annotations = {"ramet.dev/build-used": f"{used:%FT%TZ}"}
        path = f"{api.collection(ramet.name, 'branch')}/{name}"
        api.call("PATCH", path, {"metadata": {"annotations": annotations}})

    # A new operator looks at once, and not only every ten minutes.
    lab.restart("operator")
    lab.wait_for(lambda: cached() == {idle.name, result}, "the old step to go")
    try:
        lab.restart("operator", RAMET_OPERATOR_FLAGS="--build-cache-size=1Ki")
        lab.wait_for(lambda: cached() == {result}, "the step that is over the size to go")
    finally:
        lab.restart("operator")
    assert lab.node("ls", "-d", *folders, check=False) == ""
    made = ramet.sandbox(ramet.new_name("sandbox", "made"), source={"fromBuild": {"name": "aging"}})
    assert made.sh("cat /steps").split() == ["old", "idle", "last"]
