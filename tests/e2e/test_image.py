"""The image, as a sidecar written by hand that watches the API server from inside the cluster."""

import json

from support import IMAGE, container, eventually, metric, pod, port, service


def test_the_image_redirects_and_proxies_without_root(namespace):
    verbs, resources = "--verb=list,watch", "--resource=services,endpointslices"
    account = f"--serviceaccount={namespace.name}:default"
    namespace.kubectl("create", "role", "watch", verbs, resources)
    namespace.kubectl("create", "rolebinding", "watch", "--role=watch", account)
    redirect = {
        "name": "redirect",
        "image": IMAGE,
        "args": ["redirect"],
        "securityContext": {
            "runAsUser": 0,
            "capabilities": {"drop": ["ALL"], "add": ["NET_ADMIN"]},
        },
    }
    listeners = "--inbound --outbound --health --admin=4191"
    proxy = {
        "name": "proxy",
        "image": IMAGE,
        "args": ["run", "--kubernetes", "-n", namespace.name, *listeners.split()],
        "restartPolicy": "Always",
        "startupProbe": {
            "httpGet": {"path": "/ready", "port": 4190},
            "periodSeconds": 1,
            "failureThreshold": 60,
        },
        "securityContext": {"runAsNonRoot": True, "readOnlyRootFilesystem": True},
    }
    namespace.apply(
        pod("web", container("peer", "serve", "http=8080"), initContainers=[redirect, proxy]),
        service("site", port("web", 80, "http", targetPort=8080), selector={"app": "web"}),
    )
    namespace.ready("web")
    namespace.kubectl("annotate", "service", "site", "portwise.io/balancing=pinned")
    eventually(lambda: '"pinned"' in namespace.admin("web", "/ports"))
    # A pod that reaches itself through its ClusterIP passes the proxy twice, and is no loop.
    answer = eventually(lambda: namespace.exec("web", "curl", "-fsS", "-m5", "http://site/"))
    assert json.loads(answer)["pod"] == "web"
    metrics = namespace.exec("web", "curl", "-fsS", "http://localhost:4190/metrics")
    for direction, number in ("outbound", 80), ("inbound", 8080):
        labels = {"handling": "http1", "reason": "declared", "direction": direction, "port": number}
        assert metric(metrics, "connections_total", **labels) >= 1
