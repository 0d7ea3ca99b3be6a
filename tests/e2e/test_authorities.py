"""The CAs, through Helm's operations and through rotations, with strict pods under load."""

import base64
import json

import pytest
from chart import CONTROLLERS, NAME
from load import Trace
from support import INJECT, container, eventually, pod, run
from test_balancing import deployment, front
from test_controller import stored

SECRETS = "portwise-certificate", "portwise-mesh-ca"


def start(namespace):
    labels = f"{INJECT}=enabled", "portwise.io/mtls=strict"
    run("kubectl", "label", "--overwrite", "namespace", namespace.name, *labels)
    namespace.apply(deployment("web", 1), front("web", "web", grpc="kubernetes.io/h2c"))
    namespace.rolled_out("deployment/web")
    newcomer(namespace, "client")


def newcomer(namespace, name):
    """Starts a pod, which must be able to call one that has been running."""
    eventually(lambda: namespace.apply(pod(name, container("sleep", "900"))))
    namespace.ready(name)
    namespace.exec(name, "curl", "-fsS", "http://web/")


def keyring(chart):
    return json.loads(stored(chart, "keyring.json", f"{NAME}-keyring"))


def make_ca(chart, folder, *extensions):
    """Puts a CA with a new key into the Secret `rotated`, as cert-manager does at a renewal."""
    key, certificate = folder / "key", folder / "crt"
    flags = "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-subj", "/CN=theirs"
    run("openssl", "req", "-x509", *flags, "-keyout", key, "-out", certificate, *extensions)
    data = {"tls.crt": certificate, "ca.crt": certificate, "tls.key": key}
    data = {name: base64.b64encode(path.read_bytes()).decode() for name, path in data.items()}
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "rotated"}, "data": data}
    chart.system.apply(secret)
    return certificate.read_text()


@pytest.mark.slow
def test_no_operation_of_helm_replaces_the_cas(chart, namespace):
    start(namespace)
    before = [stored(chart, "ca.key", name) for name in SECRETS]
    trace = Trace(namespace, "client", "web")

    # No replica that has the CAs in memory is left.
    chart.scale(0)
    chart.system.kubectl("delete", "pods", "-l", CONTROLLERS, "--now")
    chart.install(flags=("--force-replace", "--server-side=false"))
    newcomer(namespace, "after-replace")
    assert [stored(chart, "ca.key", name) for name in SECRETS] == before

    chart.uninstall()
    chart.install()
    newcomer(namespace, "after-reinstall")
    assert [stored(chart, "ca.key", name) for name in SECRETS] == before

    backup = chart.system.get("secret", f"{NAME}-keyring")
    chart.purge()
    chart.system.apply({**backup, "metadata": {"name": f"{NAME}-keyring"}})
    chart.install()
    newcomer(namespace, "after-restore")
    assert [stored(chart, "ca.key", name) for name in SECRETS] == before
    trace.assert_no_failure()


@pytest.mark.slow
def test_both_roots_rotate_with_no_failed_call(chart, namespace, stack, tmp_path):
    chart.purge()
    stack.callback(chart.purge)
    first = make_ca(
        chart, tmp_path, "-addext", "nameConstraints=critical,permitted;DNS:corp.example"
    )
    chart.install("mesh.existingSecret=rotated")
    start(namespace)
    trace = Trace(namespace, "client", "web")

    def logs():
        return chart.system.kubectl("logs", "-l", CONTROLLERS, "--tail=-1").stdout

    make_ca(chart, tmp_path, "-addext", "nameConstraints=critical,permitted;URI:cluster.local")
    eventually(lambda: "no CA may constrain URI names" in logs())
    assert keyring(chart)["mesh"]["active"]["roots"] == first

    second = make_ca(chart, tmp_path)
    serving = stored(chart, "ca.crt")
    chart.system.kubectl("annotate", "secret", SECRETS[0], "portwise.io/new-ca=true")
    eventually(lambda: keyring(chart)["mesh"]["next"])
    newcomer(namespace, "during")
    eventually(lambda: keyring(chart)["mesh"]["active"]["roots"] == second)
    eventually(lambda: keyring(chart)["serving"]["active"]["roots"] != serving)

    # What a sidecar has after its node's restart.
    annotation = namespace.get("pod", "client")["metadata"]["annotations"][
        "portwise.io/controller-ca"
    ]
    assert stored(chart, "ca.crt") in annotation

    # The running sidecars come back to replicas that have only ever served the new certificate.
    chart.system.kubectl("rollout", "restart", f"deployment/{NAME}")
    chart.system.rolled_out(f"deployment/{NAME}")
    newcomer(namespace, "after")
    log = "logs", "client", "-c", "portwise-proxy"
    eventually(lambda: len(chart.system.get("pods")["items"]) == 2)
    eventually(lambda: "certificate signed" in namespace.kubectl(*log).stdout.rpartition("WARN")[2])
    trace.assert_no_failure()
