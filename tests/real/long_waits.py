"""What only shows after a minute. Run inside a new network namespace, with the binary's path."""

import json
import socket
import subprocess
import sys
import time
import urllib.request

FAR = "192.0.2.1"
GET = b"GET / HTTP/1.1\r\n\r\n"


def connect(port: int, backend: socket.socket) -> tuple[socket.socket, socket.socket]:
    return socket.create_connection(("127.0.0.1", port)), backend.accept()[0]


def record(client: socket.socket, *fields: str) -> list[str]:
    with urllib.request.urlopen("http://127.0.0.1:4191/connections") as response:
        records = {record["client"]: record for record in json.load(response)}
    return [records[f"127.0.0.1:{client.getsockname()[1]}"][field] for field in fields]


def check(near: socket.socket, far: socket.socket) -> None:
    silent, silent_server = connect(1000, near)
    half, half_server = connect(1000, near)
    half.sendall(b"\0")
    half.shutdown(socket.SHUT_WR)
    orphan, _vanishing = connect(2000, far)
    subprocess.run(["ip", "address", "delete", f"{FAR}/32", "dev", "lo"], check=True)
    began = time.monotonic()

    try:
        orphan.recv(1)
    except ConnectionResetError:
        assert record(orphan, "closedBy", "closeCause") == ["server", "peer-lost"]
    else:
        raise AssertionError("the client of a vanished host was not reset")
    time.sleep(max(0, began + 65 - time.monotonic()))

    assert record(silent, "handling") == ["undecided"]
    silent.sendall(GET)
    assert silent_server.recv(100) == GET
    assert record(silent, "handling") == ["http1"]
    assert (half_server.recv(100), half_server.recv(100)) == (b"\0", b"")
    half_server.sendall(b"late")
    assert half.recv(100) == b"late"


def main(binary: str) -> None:
    socket.setdefaulttimeout(100)
    assert [name for _, name in socket.if_nameindex() if name.startswith("e")] == [], __doc__
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    subprocess.run(["ip", "address", "add", f"{FAR}/32", "dev", "lo"], check=True)
    near, far = socket.create_server(("127.0.0.1", 80)), socket.create_server((FAR, 80))
    forwards = ["--forward", "1000=127.0.0.1:80", "--forward", f"2000={FAR}:80"]
    # setpriv ends the proxy with this script, however that ends.
    command = ["setpriv", "--pdeathsig", "KILL", binary, "run", "--admin", "4191", *forwards]
    proxy = subprocess.Popen(command, stderr=subprocess.PIPE)
    assert proxy.stderr and any(b"admin listening" in line for line in proxy.stderr)
    check(near, far)


if __name__ == "__main__":
    main(sys.argv[1])
