"""Stands before the API server, and adds the pods that one node could not run.

Each is a copy of the real injected pod `default/web`, under another name and address. A
port-forward to one goes to that pod, through the real API server, kubelet and runtime.

usage: front.py PORT
"""

import asyncio
import contextlib
import json
import re
import ssl
import sys
from urllib.parse import parse_qs, urlsplit

import objects

FLEET, FLEET_SIZE = "fleet", 1000
ALL_PODS = 50_000
BOOKMARK = {
    "type": "BOOKMARK",
    "object": {"kind": "Pod", "apiVersion": "v1", "metadata": {"resourceVersion": "1"}},
}


class Front:
    def __init__(self) -> None:
        flags = "--output=json", "--show-managed-fields"
        pod = json.loads(objects.run("kubectl", "get", "pod", "web", *flags))
        owner = {"kind": "StatefulSet", "name": "@OWNER", "controller": True}
        pod["metadata"] |= {"name": "@NAME", "namespace": "@HOME", "ownerReferences": [owner]}
        pod["metadata"]["labels"]["app"] = "@OWNER"
        pod["status"] |= {"podIP": "@IP", "podIPs": [{"ip": "@IP"}]}
        self.template = json.dumps(pod)
        self.trust = ssl.create_default_context(cafile=objects.PKI / "ca.crt")
        self.trust.load_cert_chain(objects.PKI / "admin.crt", objects.PKI / "admin.key")

    def pod(self, index: int, home: str | None) -> str:
        number, replica = divmod(index, objects.PODS)
        return (
            self.template.replace("@NAME", objects.pod_name(number, replica))
            .replace("@OWNER", f"service-{number}")
            .replace("@HOME", home or objects.namespace(number))
            .replace("@IP", objects.pod_ip(number, replica))
        )

    def page(self, query: dict[str, list[str]], count: int, home: str | None) -> str:
        start = int(query.get("continue", ["0"])[0])
        end = min(count, start + int(query.get("limit", [str(count)])[0]))
        metadata = json.dumps({"resourceVersion": "1", "continue": str(end) if end < count else ""})
        items = ",".join(self.pod(index, home) for index in range(start, end))
        return f'{{"kind":"PodList","apiVersion":"v1","metadata":{metadata},"items":[{items}]}}'

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(OSError, EOFError):
            head = (await reader.readuntil(b"\r\n\r\n")).decode()
            url = urlsplit(head.split()[1])
            query = parse_qs(url.query)
            lists = {
                "/api/v1/pods": (ALL_PODS, None),
                f"/api/v1/namespaces/{FLEET}/pods": (FLEET_SIZE, FLEET),
            }
            if url.path not in lists:
                return await self.pass_on(head, reader, writer)
            writer.write(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n")
            if "watch" in query:
                await asyncio.sleep(15)
                writer.write(f"{json.dumps(BOOKMARK)}\n".encode())
            else:
                writer.write(self.page(query, *lists[url.path]).encode())
            await writer.drain()

    async def pass_on(
        self, head: str, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        head, is_forward = re.subn(f"{FLEET}/pods/[^/ ]+/port", "default/pods/web/port", head)
        if not is_forward:
            head = head.replace("\r\n", "\r\nConnection: close\r\n", 1)
        answers, server = await asyncio.open_connection("127.0.0.1", 6443, ssl=self.trust)
        with contextlib.closing(server):
            server.write(head.encode())
            both = [asyncio.create_task(copy(*it)) for it in ((reader, server), (answers, writer))]
            await asyncio.wait(both, return_when=asyncio.FIRST_COMPLETED)
            for task in both:
                task.cancel()


async def copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.suppress(OSError):
        while data := await reader.read(1 << 16):
            writer.write(data)
            await writer.drain()


async def main() -> None:
    server = await asyncio.start_server(Front().serve, "127.0.0.1", int(sys.argv[1]), backlog=1024)
    print("listening", flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
