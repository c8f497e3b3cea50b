"""The chart, without a cluster."""

import json
import re

import pytest
import yaml

import lab
from ramet_lab import layout

CHART = layout.CHECKOUT / "charts/ramet"
MONITORING = [f"--set=monitoring.{name}=true" for name in ("serviceMonitor", "alerts", "dashboard")]


def template(*flags, check=True):
    base = ["--namespace=ramet-system", "--set=image.registry=registry.example/team"]
    return lab.run(layout.TOOLS / "helm", "template", "ramet", CHART, *base, *flags, check=check)


def objects(*flags):
    found = filter(None, yaml.safe_load_all(template(*flags).stdout))
    return {(each["kind"], each["metadata"]["name"]): each for each in found}


def test_it_renders_the_same_each_time_and_holds_no_secret():
    assert template(*MONITORING).stdout == template(*MONITORING).stdout
    assert "Secret" not in {kind for kind, _ in objects()}


def test_values_as_people_write_them(tmp_path):
    values = tmp_path / "values.yaml"
    text = "# Ours\nlimits: {sandboxes: 2000000, memory: 1G}\nhusk: {nodeSelector: {kvm: 'true'}}\n"
    values.write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    found = objects(f"--values={values}")
    operator = found["Deployment", "ramet-operator"]["spec"]["template"]["spec"]
    assert {"--max-sandboxes=2000000", "--max-memory=1G"} < set(operator["containers"][0]["args"])
    assert (
        found["DaemonSet", "ramet-husk"]["spec"]["template"]["spec"]["nodeSelector"]["kvm"]
        == "true"
    )


@pytest.mark.parametrize(
    ("flag", "named"),
    [
        ("--set=image.registry=", "image.registry"),
        ("--namespace=other", "ramet-system"),
        ("--set=husk.overcomit=2", "overcomit"),
        ("--set=husk.overcommit=0", "overcommit"),
        ("--set=husk.reservedDisk=100%", "reservedDisk"),
        ("--set=husk.rateLimits.diskBytesPerSecond=1MB", "diskBytesPerSecond"),
        ("--set=husk.registryMirrors.hub={mirror.example}", "hub"),
        ("--set=husk.registryProxy.url=proxy:3128", "registryProxy"),
        ("--set=husk.credentialProviders.config=/etc/a.yaml", "binDir"),
        ("--set=limits.memory=1GB", "memory"),
        ("--set=drainTimeout=30", "drainTimeout"),
        ("--set=gateway.http=false,e2b.ingress.enabled=true", "gateway.http"),
    ],
)
def test_bad_values_are_refused_by_name(flag, named):
    result = template(flag, check=False)
    assert result.returncode != 0 and named in result.stderr


def test_the_husk_and_the_sentinels_are_critical_and_keep_clear_of_eviction():
    found = objects("--set=husk.rateLimits.networkBytesPerSecond=10000000")
    husk = found["DaemonSet", "ramet-husk"]["spec"]["template"]["spec"]
    operator = found["Deployment", "ramet-operator"]["spec"]["template"]["spec"]
    assert husk["priorityClassName"] == "system-node-critical"
    assert "--sentinel-priority-class=system-node-critical" in operator["containers"][0]["args"]
    flags = {"--reserved-disk=16%", "--max-disk-rate=0", "--max-network-rate=10000000"}
    assert flags < set(husk["containers"][0]["args"])

    quota = "ResourceQuota", "ramet-critical-pods"
    assert quota not in found and quota in objects("--kube-version=v1.33.1-gke.100")


def test_it_fixes_no_user_and_on_openshift_lets_the_husk_be_privileged():
    assert "runAsUser" not in template().stdout and "system:authenticated" not in template().stdout
    assert "securitycontextconstraints" not in template().stdout
    role = objects("--api-versions=security.openshift.io/v1")["Role", "ramet-husk"]
    assert role["rules"][-1]["resourceNames"] == ["privileged"]


def test_the_husk_is_told_how_pods_pull():
    def husk(**values):
        found = objects(f"--set-json=husk={json.dumps(values)}")
        pod = found["DaemonSet", "ramet-husk"]["spec"]["template"]["spec"]
        return pod, {each.pop("name"): each for each in pod["containers"][0]["env"]}

    pod, env = husk(
        registryMirrors={"docker.io": ["b.example/hub", "http://a.example:5000"]},
        registryCAConfigMap="ours",
        registryProxy={"url": "http://proxy.example:3128", "noProxy": ["10.0.0.0/8", ".corp"]},
        credentialProviders={"config": "/etc/a b.yaml", "binDir": "/opt/bin"},
    )
    assert [flag for flag in pod["containers"][0]["args"] if re.search("registry|image", flag)] == [
        "--registry-mirror=docker.io=b.example/hub",
        "--registry-mirror=docker.io=http://a.example:5000",
        "--registry-ca=/registry-ca/ca.crt",
        "--image-credential-provider-config=/etc/a b.yaml",
        "--image-credential-provider-bin-dir=/opt/bin",
    ]
    assert {"name": "registry-ca", "configMap": {"name": "ours"}} in pod["volumes"]
    assert env["HTTPS_PROXY"] == env["HTTP_PROXY"] == {"value": "http://proxy.example:3128"}
    assert env["NO_PROXY"] == {"value": "10.0.0.0/8,.corp"}
    _, env = husk(registryProxy={"secretName": "out"})
    assert env["HTTPS_PROXY"] == {"valueFrom": {"secretKeyRef": {"name": "out", "key": "url"}}}
    assert "HTTPS_PROXY" not in husk()[1]


def test_alerts_and_the_dashboard_use_metrics_that_the_husk_has():
    assert "ServiceMonitor" not in {kind for kind, _ in objects()}
    found = objects(*MONITORING)
    service = found["Service", "ramet-metrics"]
    monitor = found["ServiceMonitor", "ramet-metrics"]["spec"]
    assert monitor["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()

    (group,) = found["PrometheusRule", "ramet-metrics"]["spec"]["groups"]
    panels = json.loads(found["ConfigMap", "ramet-metrics"]["data"]["ramet.json"])["panels"]
    queries = [each["expr"] for each in group["rules"] + [panel["targets"][0] for panel in panels]]
    used = {name.removesuffix("_bucket") for name in re.findall(r"ramet_\w+", " ".join(queries))}
    source = (layout.CHECKOUT / "shim/husk/resources/metrics.cc").read_text()
    assert used and used <= set(re.findall(r'"(ramet_\w+)"', source))


def test_e2b_is_off_unless_asked_for_and_is_exposed_only_with_tls():
    def arguments(found):
        return found["Deployment", "ramet-operator"]["spec"]["template"]["spec"]["containers"][0][
            "args"
        ]

    assert "--e2b" not in arguments(objects())
    flag = "--set=e2b.enabled=true,e2b.domain=sbx.example,e2b.ingress.enabled=true"
    assert "tlsSecretName" in template(flag, check=False).stderr
    found = objects(flag + ",e2b.ingress.tlsSecretName=wildcard")
    assert {"--e2b", "--e2b-domain=sbx.example"} < set(arguments(found))
    ingress = found["Ingress", "ramet-gateway"]["spec"]
    assert ingress["tls"] == [{"hosts": ["*.sbx.example"], "secretName": "wildcard"}]
    assert ingress["rules"][0]["host"] == "*.sbx.example"
