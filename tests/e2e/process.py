"""A proxy that runs as a process beside the tests, not in a pod."""

import json
import subprocess
import tempfile
from pathlib import Path

from support import PORTWISE, eventually, metric, run


class Proxy:
    def __init__(self, *flags, inside=(), binary=PORTWISE, admin="0"):
        self.inside = list(inside)
        self.log = tempfile.NamedTemporaryFile()  # noqa: SIM115
        command = [*inside, binary, "run", "--log-format=json", f"--admin={admin}", *flags]
        self.process = subprocess.Popen([str(word) for word in command], stderr=self.log)
        self.admin = self.logged("admin listening")["listen"].replace("0.0.0.0", "127.0.0.1")
        self.listeners = [it["listen"] for it in self.lines() if it["message"] == "listening"]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        print(Path(self.log.name).read_text()[-3000:])
        self.log.close()

    def lines(self):
        lines = Path(self.log.name).read_text().split("\n")[:-1]
        return [json.loads(line) for line in lines if line.startswith("{")]

    def logged(self, text):
        return eventually(lambda: [it for it in self.lines() if text in it["message"]])[-1]

    def get(self, path):
        return run(*self.inside, "curl", "-sS", f"http://{self.admin}{path}").stdout

    def ready(self):
        eventually(lambda: self.get("/ready") == "ready\n")
        return self

    def metric(self, name, **labels):
        return metric(self.get("/metrics"), name, **labels)

    def ports(self):
        return {row["target"]: row for row in json.loads(self.get("/ports"))}

    def records(self):
        return json.loads(self.get("/connections"))
