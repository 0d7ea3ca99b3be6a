"""Fills the API server with Services of ten pods each, and changes them."""

import http.client
import json
import os
import ssl
import subprocess
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

PODS = 10
NAMESPACES = 50
PKI = Path(os.environ["KUBECONFIG"]).parent
SLICES = "/apis/discovery.k8s.io/v1"
# The API server closes a connection that has been idle for 90 s.
MAX_IDLE_SECONDS = 30
local = threading.local()


def run(*command: str, stdin: str | None = None) -> str:
    done = subprocess.run(command, input=stdin, stdout=subprocess.PIPE, text=True, check=True)
    return done.stdout


def call(method: str, path: str, body: object) -> None:
    if not hasattr(local, "connection") or time.monotonic() - local.used > MAX_IDLE_SECONDS:
        trust = ssl.create_default_context(cafile=PKI / "ca.crt")
        trust.load_cert_chain(PKI / "admin.crt", PKI / "admin.key")
        local.connection = http.client.HTTPSConnection("127.0.0.1", 6443, context=trust, timeout=60)
    local.used = time.monotonic()
    kind = "application/json-patch+json" if method == "PATCH" else "application/json"
    local.connection.request(method, path, json.dumps(body), {"Content-Type": kind})
    response = local.connection.getresponse()
    answer = response.read()
    if response.status >= 300:
        raise RuntimeError(f"{method} {path}: {answer!r}")


def reconnect() -> None:
    vars(local).pop("connection", None)


def cluster_ip(number: int) -> str:
    return f"10.96.{100 + number // 250}.{1 + number % 250}"


def namespace(number: int) -> str:
    return f"team-{number % NAMESPACES}"


def pod_name(number: int, pod: int) -> str:
    return f"service-{number}-595d647f4f-{pod:05}"


def pod_ip(number: int, pod: int) -> str:
    index = number * PODS + pod
    return f"10.128.{index // 250}.{1 + index % 250}"


def endpoint(number: int, pod: int) -> dict[str, object]:
    index = number * PODS + pod
    target = {
        "kind": "Pod",
        "namespace": namespace(number),
        "name": pod_name(number, pod),
        "uid": str(uuid.uuid4()),
    }
    return {
        "addresses": [pod_ip(number, pod)],
        "conditions": {"ready": True, "serving": True, "terminating": False},
        "nodeName": f"node-{index % 1000}",
        "zone": f"zone-{index % 3}",
        "targetRef": target,
    }


def service_and_slice(number: int) -> list[dict[str, object]]:
    name = f"service-{number}"
    place = {"name": name, "namespace": namespace(number)}
    ports = [
        {"name": "web", "port": 8080, "appProtocol": "http"},
        {"name": "data", "port": 9092, "appProtocol": "tcp"},
    ]
    service: dict[str, object] = {
        "apiVersion": "v1",
        "kind": "Service",
        # The label keeps kube-proxy from spending the machine on 100,000 rules.
        "metadata": {**place, "labels": {"service.kubernetes.io/service-proxy-name": "none"}},
        "spec": {"ports": ports, "clusterIP": cluster_ip(number)},
    }
    endpoint_slice: dict[str, object] = {
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "metadata": {**place, "labels": {"kubernetes.io/service-name": name}},
        "addressType": "IPv4",
        "ports": ports,
        "endpoints": [endpoint(number, pod) for pod in range(PODS)],
    }
    return [service, endpoint_slice]


def create_one(number: int) -> None:
    home = f"namespaces/{namespace(number)}"
    service, endpoint_slice = service_and_slice(number)
    call("POST", f"/api/v1/{home}/services", service)
    call("POST", f"{SLICES}/{home}/endpointslices", endpoint_slice)


def create(numbers: range) -> None:
    if numbers.start == 0:
        for number in range(NAMESPACES):
            call("POST", "/api/v1/namespaces", {"metadata": {"name": namespace(number)}})
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(create_one, numbers))


def change(number: int, path: str, value: object) -> None:
    url = f"{SLICES}/namespaces/{namespace(number)}/endpointslices/service-{number}"
    call("PATCH", url, [{"op": "replace", "path": path, "value": value}])
