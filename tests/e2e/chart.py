"""The Helm chart, installed as a user would."""

import contextlib
import json
import os
from pathlib import Path

from support import IMAGE, ROOT, Namespace, container, eventually, pod, run

NAME = "portwise"
CONTROLLERS = f"app.kubernetes.io/name={NAME}"
AGENTS = f"daemonset/{NAME}-cni"
CNI = Path(os.environ.get("CLUSTER_DIR", "/tmp/portwise-cluster"), "state/cni")


class Chart:
    def __init__(self):
        self.system, self.values = Namespace("portwise-test"), None

    def install(self, *values, image=IMAGE, source=ROOT, flags=()):
        if self.values == (values, image, source) and not flags:
            return
        had_cni = self.values and "cni.enabled=true" in self.values[0]
        repository, tag = image.split(":")
        settings = ",".join([f"image.repository={repository}", f"image.tag={tag}", *values])
        self.helm(
            "upgrade",
            "--install",
            NAME,
            source / "config/helm/portwise",
            "--set",
            settings,
            "--create-namespace",
            *flags,
        )
        self.values = values, image, source
        self.system.rolled_out(f"deployment/{NAME}")
        if had_cni:
            # One that is on its way out still injects pods that wait for an agent.
            eventually(lambda: not self.has_terminating_pods())

    def has_terminating_pods(self):
        return any("deletionTimestamp" in it["metadata"] for it in self.system.get("pods")["items"])

    def install_with_cni(self, *values):
        folders = f"cni.binDir={CNI}/bin", f"cni.confDir={CNI}/conf"
        self.install("cni.enabled=true", *folders, *values)
        self.system.rolled_out(AGENTS)

    def uninstall(self):
        self.helm("uninstall", NAME, "--ignore-not-found", "--wait")
        self.values = None

    def purge(self):
        """Uninstalls it, and forgets its CAs too."""
        self.uninstall()
        eventually(lambda: not self.system.get("pods")["items"])
        self.system.kubectl("delete", "secret", f"{NAME}-keyring", "--ignore-not-found")

    @contextlib.contextmanager
    def outage(self):
        self.scale(0)
        self.system.kubectl("delete", "pods", "-l", CONTROLLERS, "--now")
        try:
            yield
        finally:
            self.scale(2)
            self.system.rolled_out(f"deployment/{NAME}")

    def helm(self, *arguments):
        return run("helm", "-n", self.system.name, *arguments)

    def scale(self, replicas):
        self.system.kubectl("scale", f"deployment/{NAME}", f"--replicas={replicas}")

    def admit(self, namespace, manifest, **options):
        """What the API server would make of a pod."""
        arguments = "create", "--dry-run=server", "-o", "json", "-f", "-"
        return namespace.kubectl(*arguments, stdin=json.dumps(manifest), **options)

    def injects(self, namespace, **options):
        admitted = self.admit(namespace, pod("trial", container("true"), **options))
        return "portwise-proxy" in admitted.stdout
