"""Records what a release sends and stores, for tests/data/protocol and tests/data/stored.

usage: /usr/bin/python3 tests/data/record.py BINARY NAME

BINARY is that release's `portwise`. Its controller reads protocol/NAME-cluster.jsonl from a mock
API server, and its sidecar connects through a relay. All calls go over loopback. It takes
12 minutes, since a sidecar unsubscribes from an address only after ten.
"""

import asyncio
import base64
import contextlib
import json
import shutil
import socket
import ssl
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import websockets  # type: ignore[import-not-found]

Json = dict[str, Any]

DATA = Path(__file__).parent
SERVING, MESH, KEYRING = "portwise-certificate", "portwise-mesh-ca", "portwise-keyring"
POD_IPS = "10.0.0.1,10.96.0.2,10.96.0.3,10.96.0.1,10.0.0.9"
SETTINGS = '{"version":1,"hasControllerCa":true,"isGuarded":true,"defaultMode":"permissive"}'
CLAIMS = {"pod-name": "web-0", "pod-uid": "web-0-uid", "node-name": "node-1"}


class ApiServer(BaseHTTPRequestHandler):
    """Lists fixed objects, keeps what is written, and reviews every token as shop/web's."""

    objects: list[Json] = []
    written: dict[str, Json] = {}

    def answer(self) -> None:
        path, _, query = self.path.partition("?")
        parent, leaf = path.split("/")[-2:]
        length = int(self.headers["content-length"] or 0)
        body = json.loads(self.rfile.read(length) or "null")
        self.send_response(200)
        self.end_headers()
        if "watch=" in query:
            time.sleep(10)
            return
        if leaf == "tokenreviews":
            body = self.review(body["spec"])
        elif body:
            self.written["/".join(path.split("/")[-3:]) if leaf == "status" else leaf] = body
        elif parent in ("secrets", "leases"):
            body = self.written.get(leaf, {"metadata": {"name": leaf}})
        elif named := self.of(parent):
            body = next(each for each in named if each["metadata"]["name"] == leaf)
        else:
            body = {"metadata": {"resourceVersion": "1"}, "items": self.of(leaf)}
        self.wfile.write(json.dumps(body).encode())

    do_GET = do_POST = do_PUT = do_PATCH = answer

    def of(self, resource: str) -> list[Json]:
        kind = resource.replace("policies", "policys").removesuffix("s")
        return [each for each in self.objects if each["kind"].lower() == kind]

    def review(self, spec: Json) -> Json:
        claims = CLAIMS if spec["token"] == "bound" else {}
        extra = {f"authentication.kubernetes.io/{key}": [value] for key, value in claims.items()}
        user = {"username": "system:serviceaccount:shop:web", "extra": extra}
        status = {"authenticated": True, "audiences": spec["audiences"], "user": user}
        return {"spec": {}, "status": status}

    def log_message(self, *_: object) -> None:
        pass


def secret_field(name: str, key: str) -> str:
    return base64.b64decode(ApiServer.written[name]["data"][key]).decode()


def mesh_rotation() -> Any:  # noqa: ANN401
    return json.loads(secret_field(KEYRING, "keyring.json"))["mesh"]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def save(path: Path, value: object) -> None:
    path.write_text(json.dumps(value, indent=2) + "\n")


async def until(check: Callable[[], object], seconds: int = 60) -> None:
    async with asyncio.timeout(seconds):
        while True:
            with contextlib.suppress(KeyError, OSError):
                if check():
                    return
            await asyncio.sleep(0.2)


class Recorder:
    def __init__(self, binary: str, name: str, stack: contextlib.ExitStack) -> None:
        self.binary = binary
        self.name = name
        self.stack = stack
        self.stored = DATA / "stored" / name
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.port = free_port()
        self.lines: list[str] = []

    def start(self, *arguments: str) -> subprocess.Popen[bytes]:
        command = [self.binary, *arguments]
        process = subprocess.Popen(command, env={"PORTWISE_SETTINGS": SETTINGS})
        self.stack.callback(process.kill)
        return process

    async def start_controller(self) -> None:
        cluster = (DATA / f"protocol/{self.name}-cluster.jsonl").read_text()
        ApiServer.objects = [json.loads(line) for line in cluster.splitlines()]
        api = ThreadingHTTPServer(("127.0.0.1", 0), ApiServer)
        threading.Thread(target=api.serve_forever, daemon=True).start()
        server = {"server": f"http://127.0.0.1:{api.server_port}"}
        config = {"current-context": "mock", "clusters": [{"name": "mock", "cluster": server}]}
        config["contexts"] = [{"name": "mock", "context": {"cluster": "mock"}}]
        save(self.folder / "kubeconfig", config)
        # The request for a CA stands in for an install that came before the pods.
        for name in SERVING, MESH:
            self.ask_for_new_ca(name)
        health = free_port()
        self.start(
            *("controller", f"--mesh-secret={MESH}", f"--keyring-secret={KEYRING}"),
            *(f"--port={self.port}", f"--health={health}", f"--controller=127.0.0.1:{self.port}"),
            f"--kubeconfig={self.folder}/kubeconfig",
        )
        await until(lambda: urllib.request.urlopen(f"http://127.0.0.1:{health}/ready", timeout=5))
        for key in "ca.crt", "tls.crt", "tls.key":
            (self.folder / key).write_text(secret_field(SERVING, key))
        self.trust = ssl.create_default_context(cafile=self.folder / "ca.crt")
        # By then the controller has worked out the cluster's ranges.
        await asyncio.sleep(6)

    def ask_for_new_ca(self, name: str) -> None:
        metadata = {"name": name, "annotations": {"portwise.io/new-ca": "true"}}
        secret = ApiServer.written.get(name, {})
        ApiServer.written[name] = {**secret, "metadata": metadata}

    async def relay(self, sidecar: Any) -> None:  # noqa: ANN401
        async def copy(source: Any, sink: Any, sender: str) -> None:  # noqa: ANN401
            async for text in source:
                is_repeat = json.loads(text)["type"] in ("heartbeat", "alive")
                if not (is_repeat and self.has(json.loads(text)["type"])):
                    self.lines.append(f'{{"from":"{sender}","message":{text}}}\n')
                await sink.send(text)

        url = f"wss://127.0.0.1:{self.port}{sidecar.path}"
        headers = {"Authorization": sidecar.request_headers["Authorization"]}
        options = {"ssl": self.trust, "extra_headers": headers, "ping_interval": None}
        with contextlib.suppress(websockets.ConnectionClosed):
            async with websockets.connect(url, **options) as controller:
                await asyncio.gather(
                    copy(sidecar, controller, "sidecar"), copy(controller, sidecar, "controller")
                )

    def has(self, kind: str) -> bool:
        return any(json.loads(line)["message"]["type"] == kind for line in self.lines)

    def start_sidecar(self, relay: int, token: str, *flags: str) -> subprocess.Popen[bytes]:
        self.lines = []
        (self.folder / "token").write_text(token)
        return self.start(
            *("run", "--admin=0", "--mtls=permissive", "--mesh-port=0", *flags),
            *(f"--controller=127.0.0.1:{relay}", f"--credentials={self.folder}"),
        )

    async def run_sidecar(self, relay: int, token: str, awaited: str, *flags: str) -> None:
        sidecar = self.start_sidecar(relay, token, *flags)
        await until(lambda: self.has(awaited))
        await asyncio.sleep(3)
        sidecar.kill()
        await asyncio.sleep(1)

    async def record_sessions(self) -> None:
        identity = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        identity.load_cert_chain(self.folder / "tls.crt", self.folder / "tls.key")
        relay = free_port()
        await websockets.serve(self.relay, "127.0.0.1", relay, ssl=identity, ping_interval=None)

        await self.run_sidecar(relay, "unbound", "unsigned")
        (DATA / f"protocol/{self.name}-unsigned.jsonl").write_text("".join(self.lines))

        state = f"--state={self.folder}"
        await self.run_sidecar(relay, "bound", "certificate", state, f"--pod-ips={POD_IPS}")
        shutil.copyfile(self.folder / "state.json", self.stored / "state.json")

        # The last sidecar finds one more address in its state, and drops that when it is idle.
        more = f"--pod-ips={POD_IPS},10.0.0.8"
        await self.run_sidecar(relay, "bound", "certificate", state, more)
        self.start_sidecar(relay, "bound", state, f"--pod-ips={POD_IPS}")
        await until(lambda: self.has("unsubscribe"), seconds=700)
        (DATA / f"protocol/{self.name}.jsonl").write_text("".join(self.lines))

    def record_pod(self) -> None:
        pod = json.loads((DATA / "stored/pod.json").read_text())
        request = {"uid": "1", "kind": {"kind": "Pod"}, "operation": "CREATE", "namespace": "shop"}
        body = json.dumps({"request": {**request, "object": pod}}).encode()
        url = f"https://127.0.0.1:{self.port}/inject"
        with urllib.request.urlopen(url, body, timeout=10, context=self.trust) as answer:
            patch = json.load(answer)["response"]["patch"]
        for step in json.loads(base64.b64decode(patch)):
            *parents, key = (part.replace("~1", "/") for part in step["path"].split("/")[1:])
            target = pod
            for part in parents:
                target = target[int(part) if isinstance(target, list) else part]
            if step["op"] == "remove":
                del target[key]
            else:
                target[key] = step["value"]
        save(self.stored / "pod.json", pod)

    def record_policy(self) -> None:
        (policy,) = (each for each in ApiServer.objects if each["kind"] == "AccessPolicy")
        status = ApiServer.written["accesspolicies/web/status"]
        save(self.stored / "accesspolicy.json", policy | status)

    async def record_secrets(self) -> None:
        """Saves them during the mesh CA's second rotation, when the keyring has every field."""
        self.ask_for_new_ca(MESH)
        await until(lambda: mesh_rotation()["retired"])
        self.ask_for_new_ca(MESH)
        await until(lambda: (mesh_rotation()["next"] or {})["acknowledged"])
        for name in SERVING, MESH, KEYRING:
            save(self.stored / f"{name}.json", ApiServer.written[name])


async def main(binary: str, name: str) -> None:
    with contextlib.ExitStack() as stack:
        recorder = Recorder(binary, name, stack)
        recorder.stored.mkdir(exist_ok=True)
        await recorder.start_controller()
        recorder.record_pod()
        await recorder.record_sessions()
        recorder.record_policy()
        await recorder.record_secrets()


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    asyncio.run(main(*sys.argv[1:]))
