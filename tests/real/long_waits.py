"""What only shows after a minute: `long_waits.py BINARY [SECONDS]`, in a new network namespace.

Readers pause, and a gRPC stream is silent, for SECONDS (65).
"""

import json
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import grpc

FAR = "192.0.2.1"
GET = b"GET / HTTP/1.1\r\n\r\n"
FLOOD = 32 << 20
SLICE = """
kind: EndpointSlice
metadata: {{name: {0}, labels: {{kubernetes.io/service-name: {0}}}}}
endpoints: [{{addresses: [{1}]}}]
ports: [{{name: web, port: {2}, appProtocol: {3}}}]
---"""
# By the proxy's port: the Service's name, its endpoint's address and port, and its appProtocol.
SERVICES = {
    3000: ("http", "127.0.0.1", 81, "http"),
    3001: ("grpc", "127.0.0.1", 82, "grpc"),
    3002: ("far-http", FAR, 81, "http"),
    3003: ("far-grpc", FAR, 82, "grpc"),
}


def connect(port: int, backend: socket.socket) -> tuple[socket.socket, socket.socket]:
    return socket.create_connection(("127.0.0.1", port)), backend.accept()[0]


def record(client: socket.socket, *fields: str) -> list[str]:
    with urllib.request.urlopen("http://127.0.0.1:4191/connections") as response:
        records = {record["client"]: record for record in json.load(response)}
    return [records[f"127.0.0.1:{client.getsockname()[1]}"][field] for field in fields]


def expect_lost_server(client: socket.socket) -> None:
    try:
        client.recv(1)
    except ConnectionResetError:
        assert record(client, "closedBy", "closeCause") == ["server", "peer-lost"]
    else:
        raise AssertionError("the client of a vanished host was not reset")


def pause_reading(port: int, backend: socket.socket, seconds: int) -> None:
    """The client's window stays closed for so long, and it then gets every byte."""
    client, server = connect(port, backend)
    client.sendall(GET)
    assert server.recv(100) == GET
    response = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % FLOOD + bytes(FLOOD)
    with ThreadPoolExecutor() as pool:
        pool.submit(server.sendall, response)
        time.sleep(seconds)
        assert client.makefile("rb").read(len(response)) == response


def stream_with_pause(port: int, seconds: float) -> list[bytes]:
    def requests() -> Iterator[bytes]:
        yield b"before"
        time.sleep(seconds)
        yield b"after"

    with grpc.insecure_channel(f"127.0.0.1:{port}") as channel:
        return list(channel.stream_stream("/test.Echo/Stream")(requests(), timeout=seconds + 100))


def start_grpc() -> grpc.Server:
    echo = grpc.stream_stream_rpc_method_handler(lambda requests, _: requests)
    handler = grpc.method_handlers_generic_handler("test.Echo", {"Stream": echo})
    server = grpc.server(ThreadPoolExecutor(4), handlers=[handler])
    server.add_insecure_port("0.0.0.0:82")
    server.start()
    return server


def check_vanishing(far: socket.socket, far_http: socket.socket, pool: ThreadPoolExecutor) -> None:
    """A host goes while one connection is idle, and while three have data on its way."""
    idle, _idle_server = connect(2000, far)
    sending, _sending_server = connect(2000, far)
    asking, asked = connect(3002, far_http)
    asking.sendall(b"PUT / HTTP/1.1\r\nContent-Length: 4\r\n\r\n")
    assert asked.recv(100)
    calling = pool.submit(stream_with_pause, 3003, 3)
    time.sleep(2)
    subprocess.run(["ip", "address", "delete", f"{FAR}/32", "dev", "lo"], check=True)
    began = time.monotonic()
    sending.sendall(b"data")
    asking.sendall(b"body")
    for client in [idle, sending, asking]:
        expect_lost_server(client)
    error = calling.exception()
    assert isinstance(error, grpc.Call) and error.code() == grpc.StatusCode.UNAVAILABLE, error
    print(f"a vanished host was noticed within {time.monotonic() - began:.0f} s")
    assert time.monotonic() - began < 100


def check(seconds: int, pool: ThreadPoolExecutor) -> None:
    ends = [("127.0.0.1", 80), ("127.0.0.1", 81), (FAR, 80), (FAR, 81)]
    near, near_http, far, far_http = map(socket.create_server, ends)
    silent, silent_server = connect(1000, near)
    half, half_server = connect(1000, near)
    half.sendall(b"\0")
    half.shutdown(socket.SHUT_WR)
    readers = [
        pool.submit(pause_reading, 1000, near, seconds),
        pool.submit(pause_reading, 3000, near_http, seconds),
    ]
    stream = pool.submit(stream_with_pause, 3001, seconds)
    check_vanishing(far, far_http, pool)
    for reader in readers:
        reader.result()
    assert stream.result() == [b"before", b"after"]

    assert record(silent, "handling") == ["undecided"]
    silent.sendall(GET)
    assert silent_server.recv(100) == GET
    assert record(silent, "handling") == ["http1"]
    assert (half_server.recv(100), half_server.recv(100)) == (b"\0", b"")
    half_server.sendall(b"late")
    assert half.recv(100) == b"late"


def main(binary: str, seconds: str = "65") -> None:
    socket.setdefaulttimeout(int(seconds) + 100)
    assert [name for _, name in socket.if_nameindex() if name.startswith("e")] == [], __doc__
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    subprocess.run(["ip", "address", "add", f"{FAR}/32", "dev", "lo"], check=True)
    forwards = ["--forward=1000=127.0.0.1:80", f"--forward=2000={FAR}:80"]
    forwards += [f"--forward={port}={service[0]}:web" for port, service in SERVICES.items()]
    with tempfile.NamedTemporaryFile("w") as manifest, ThreadPoolExecutor(8) as pool:
        manifest.writelines(SLICE.format(*service) for service in SERVICES.values())
        manifest.flush()
        # setpriv ends the proxy with this script, however that ends.
        command = ["setpriv", "--pdeathsig", "KILL", binary, "run", "--admin", "4191"]
        command += ["--manifests", manifest.name, *forwards]
        proxy = subprocess.Popen(command, stderr=subprocess.PIPE)
        assert proxy.stderr and any(b"admin listening" in line for line in proxy.stderr)
        server = start_grpc()
        check(int(seconds), pool)
        server.stop(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
