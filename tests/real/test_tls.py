"""TLS and the PROXY protocol, with curl and openssl as clients and HAProxy on either side."""

import contextlib
import json
import os
import re
import shutil
import socket
import ssl
import subprocess
import time
import urllib.request
from pathlib import Path

import pytest

PORTWISE = Path(__file__).parents[2] / "target/debug/portwise"
BASE = int(os.environ.get("PORT_BASE", "21000")) + 400
# HAProxy's ports.
HTTP, HTTPS, H2, ECHO, SSL, PROXIED, EXPIRED, ECHO_END, V1, V2, FRONT = range(BASE, BASE + 11)
ADMIN = FRONT + 9
SERVE = "tls-cert=front.crt,tls-key=front.key"
VERIFY = "backend-ca=ca.crt,backend-name=backend.test"
HAPROXY = f"""
defaults
  mode http
  timeout connect 5s
  timeout client 1m
  timeout server 1m
frontend web
  bind 127.0.0.1:{HTTP}
  bind 127.0.0.1:{H2} proto h2
  bind 127.0.0.1:{HTTPS} ssl crt backend.pem alpn h2,http/1.1
  bind 127.0.0.1:{EXPIRED} ssl crt expired.pem
  bind 127.0.0.1:{PROXIED} accept-proxy
  http-request return content-type text/plain lf-string "%[ssl_fc] %HV %[src]:%[src_port]"
listen echo
  mode tcp
  bind 127.0.0.1:{ECHO}
  bind 127.0.0.1:{SSL} ssl crt backend.pem
  server end 127.0.0.1:{ECHO_END}
listen v1
  mode tcp
  bind 127.0.0.1:{V1}
  server portwise 127.0.0.1:{FRONT} send-proxy
listen v2
  mode tcp
  bind 127.0.0.1:{V2}
  server portwise 127.0.0.1:{FRONT} send-proxy-v2 proxy-v2-options crc32c
"""


def run(*command, **options):
    words = [str(it) for it in command]
    return subprocess.run(words, capture_output=True, text=True, timeout=30, **options)


def eventually(check):
    deadline = time.monotonic() + 20
    while not (found := check()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def issue(name, host, key="ec -pkeyopt ec_paramgen_curve:P-256", days=2):
    request = f"openssl req -newkey {key} -nodes -subj /CN={name} -keyout {name}.key"
    made = run(*request.split(), "-addext", f"subjectAltName=DNS:{host}", check=True)
    copied = "-copy_extensions copy" if host else ""
    sign = f"openssl x509 -req -CA ca.crt -CAkey ca.key {copied} -days {days}"
    run(*sign.split(), "-out", f"{name}.crt", input=made.stdout, check=True)
    both = Path(f"{name}.crt").read_text() + Path(f"{name}.key").read_text()
    Path(f"{name}.pem").write_text(both)


@pytest.fixture(scope="module", autouse=True)
def peers(tmp_path_factory):
    os.chdir(tmp_path_factory.mktemp("tls"))
    for name in "ca", "other":
        made = f"openssl req -x509 -newkey rsa:2048 -nodes -subj /CN={name} -keyout {name}.key"
        run(*made.split(), "-out", f"{name}.crt", check=True)
    issue("front", "front.test")
    issue("second", "front.test", key="rsa:2048")
    issue("backend", "backend.test")
    issue("expired", "backend.test", days=-1)
    issue("weak", "front.test", key="rsa:1024")
    issue("old", None)
    lock = "openssl pkey -in front.key -aes128 -passout pass:word -out locked.key"
    run(*lock.split(), check=True)
    Path("haproxy.cfg").write_text(HAPROXY)
    with subprocess.Popen(["/usr/sbin/haproxy", "-db", "-f", "haproxy.cfg"]) as haproxy:
        eventually(lambda: is_listening(V2))
        yield
        haproxy.kill()


def endpoint_slice(name, port, app_protocol):
    return {
        "kind": "EndpointSlice",
        "metadata": {"name": name, "labels": {"kubernetes.io/service-name": name}},
        "endpoints": [{"addresses": ["127.0.0.1"]}],
        "ports": [{"name": "web", "port": port, "appProtocol": app_protocol}],
    }


def arguments(port, app_protocol, *settings, more=()):
    """One listener for each of the settings, from FRONT on."""
    listed = endpoint_slice("web", port, app_protocol)
    Path("web.json").write_text(json.dumps({"kind": "List", "items": [listed, *more]}))
    forwards = [f"--forward={FRONT + at}=web:web,{it}" for at, it in enumerate(settings)]
    return [PORTWISE, "run", "--manifests=web.json", f"--admin={ADMIN}", *forwards]


@contextlib.contextmanager
def portwise(*given, **more):
    with (
        open("log", "w") as log,
        subprocess.Popen(arguments(*given, **more), stderr=log) as process,
    ):
        try:
            eventually(lambda: "admin listening" in Path("log").read_text())
            yield
        finally:
            process.kill()


def admin(path):
    with urllib.request.urlopen(f"http://127.0.0.1:{ADMIN}{path}", timeout=10) as answer:
        return answer.read().decode()


def last():
    return eventually(lambda: [it for it in json.loads(admin("/connections")) if not it["open"]])[
        -1
    ]


def curl_command(port, scheme, *flags, path="/"):
    trust = "--cacert", "ca.crt", "--resolve", f"front.test:{port}:127.0.0.1"
    return ["curl", "-sS", "--noproxy", "*", *trust, *flags, f"{scheme}://front.test:{port}{path}"]


def curl(*given):
    done = run(*curl_command(*given))
    return done.stdout or done.stderr


def s_client(*flags):
    verify = "-CAfile", "ca.crt", "-verify_return_error", "-verify_hostname", "front.test"
    return ["openssl", "s_client", "-connect", f"127.0.0.1:{FRONT}", *verify, *flags]


@pytest.mark.parametrize(
    ("port", "value", "settings", "handling", "seen"),
    [
        (HTTP, "http", SERVE, "http1", "0 HTTP/1.1"),
        (HTTP, None, SERVE, "http1", "0 HTTP/1.1"),
        (HTTP, "tcp", SERVE, "opaque", "0 HTTP/1.1"),
        (H2, "kubernetes.io/h2c", SERVE, "h2c", "0 HTTP/2.0"),
        (HTTPS, "https", f"{SERVE},{VERIFY}", "http1", "1 HTTP/1.1"),
        (HTTPS, "HTTPS", f"{SERVE},{VERIFY}", "http1", "1 HTTP/1.1"),
        (HTTPS, "kubernetes.io/wss", f"{SERVE},{VERIFY}", "http1", "1 HTTP/1.1"),
        (HTTPS, "grpc", f"{SERVE},{VERIFY}", "h2c", "1 HTTP/2.0"),
    ],
)
def test_http_and_https_backends_and_alpn_as_declared(port, value, settings, handling, seen):
    with portwise(port, value, settings):
        assert curl(FRONT, "https", "--http2").startswith(seen)
        record = last()
        assert (record["handling"], record["requests"]) == (handling, handling != "opaque")
        assert record["tls"] == {"terminated": True, "originated": port == HTTPS}
        offers = "-alpn", "h2,http/1.1", "-groups", "X25519:P-384"
        shown = run(*s_client(*offers), input="", errors="replace").stdout
        offered = (
            {"http1": ["http/1.1"], "h2c": ["h2"]}[handling] if value not in (None, "tcp") else []
        )
        assert "Temp Key: X25519" in shown
        assert re.findall(r"ALPN protocol: (.*)", shown) == offered


@pytest.mark.parametrize("version", ["-tls1_2", "-tls1_3"])
@pytest.mark.parametrize(("port", "settings"), [(ECHO, SERVE), (SSL, f"{SERVE},{VERIFY}")])
def test_tcp_and_ssl_backends_with_a_server_that_speaks_first(port, settings, version):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with (
        portwise(port, "tcp", settings),
        socket.create_server(("127.0.0.1", ECHO_END)) as listener,
        subprocess.Popen(["timeout", "20", *s_client("-quiet", version)], **pipes) as client,
    ):
        listener.settimeout(20)
        with listener.accept()[0] as server:
            server.sendall(b"220 hi\r\n")
            assert client.stdout.read(8) == b"220 hi\r\n"
            client.stdin.write(b"GET / HTTP/1.1\n\0")
            assert server.recv(100) == b"GET / HTTP/1.1\n\0"
            server.sendall(b"bye")
        assert (client.stdout.readall(), client.wait()) == (b"bye", 0)
        assert (last()["handling"], last()["closeCause"]) == ("opaque", "fin")


def test_plain_and_tls_listeners_stand_side_by_side():
    with portwise(HTTP, "http", "", SERVE):
        assert curl(FRONT, "http")[:10] == curl(FRONT + 1, "https")[:10] == "0 HTTP/1.1"
        curl(FRONT + 1, "http")
        eventually(lambda: "what it sent is not TLS" in str(last()["notes"]))


def test_without_a_certificate_https_is_passed_through():
    with portwise(HTTPS, "https", ""):
        url, to = f"https://backend.test:{FRONT}/", f"backend.test:{FRONT}:127.0.0.1"
        done = run("curl", "-sS", "--noproxy", "*", "--cacert", "ca.crt", "--resolve", to, url)
        assert done.stdout.startswith("1 HTTP/2.0")
        assert (last()["handling"], last()["observed"]) == ("opaque", "tls")


def test_a_certificate_is_swapped_under_load_and_a_bad_one_is_not():
    def put(certificate, key):
        shutil.copy(f"{certificate}.crt", "live.crt")
        shutil.copy(f"{key}.key", "live.key")

    def shown():
        return re.findall(r"subject=CN ?= ?(\w+)", run(*s_client(), input="").stdout)

    put("front", "front")
    with portwise(HTTP, "http", "tls-cert=live.crt,tls-key=live.key"), contextlib.ExitStack() as it:
        flags = "--rate", "100/s", "-o", os.devnull, "-w", "%{http_code} %{num_connects}\n"
        loads = [
            curl_command(FRONT, "https", *flags, *more, path="/[1-400]")
            for more in ([], ["-H", "Connection: close"])
        ]
        loads = [it.enter_context(subprocess.Popen(one, stdout=subprocess.PIPE)) for one in loads]
        assert shown() == ["front"]
        put("second", "second")
        eventually(lambda: shown() == ["second"])
        assert all(load.poll() is None for load in loads)
        put("front", "second")
        eventually(lambda: "the key does not fit the certificate" in Path("log").read_text())
        assert shown() == ["second"]
        assert "portwise_certificate_errors_total 1" in admin("/metrics")
        kept, fresh = (load.stdout.read().splitlines() for load in loads)
        assert (kept, fresh) == ([b"200 1"] + [b"200 0"] * 399, [b"200 1"] * 400)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ("tls-cert=expired.crt,tls-key=expired.key", "the certificate expired at 20"),
        ("tls-cert=front.crt,tls-key=backend.key", "the key does not fit the certificate"),
        ("tls-cert=front.key,tls-key=front.crt", "there is no PEM certificate in it"),
        ("tls-cert=absent.crt,tls-key=front.key", "No such file"),
        ("tls-cert=old.crt,tls-key=old.key", "X.509 version 1"),
        ("tls-cert=weak.crt,tls-key=weak.key", "the key must be RSA of 2,048"),
        ("tls-cert=front.crt,tls-key=locked.key", "the key has a passphrase"),
        ("tls-cert=front.crt", "tls-cert and tls-key go together"),
        ("backend-ca=ca.crt", "backend-ca and backend-name go together"),
    ],
)
def test_a_bad_setting_stops_the_start(settings, cause):
    done = run(*arguments(HTTP, "http", settings))
    assert done.returncode
    assert cause in done.stderr


def test_files_as_windows_saves_them_and_one_for_both():
    text = Path("second.pem").read_text().replace("\n", "\r\n")
    Path("saved.pem").write_bytes(text.encode("utf-8-sig"))
    with portwise(HTTP, "http", "TLS-Cert = saved.pem, tls-key=saved.pem"):
        assert curl(FRONT, "https").startswith("0 HTTP/1.1")


@pytest.mark.parametrize(
    ("port", "settings", "cause"),
    [
        (EXPIRED, VERIFY, "its certificate expired"),
        (HTTPS, "backend-ca=ca.crt,backend-name=wrong.test", 'not valid for name "wrong.test"'),
        (HTTPS, "backend-ca=other.crt,backend-name=backend.test", "not signed by the CA"),
        (HTTP, VERIFY, "what it sent is not TLS"),
        (HTTPS, "", "its backend needs TLS"),
    ],
)
def test_a_backend_that_cannot_be_verified_gets_nothing(port, settings, cause):
    with portwise(port, "https", f"{SERVE},{settings}"):
        answer = curl(FRONT, "https")
        assert cause in (answer if settings else last()["notes"][0])


@pytest.mark.parametrize("version", ["v1", "v2"])
@pytest.mark.parametrize("value", ["http", "tcp"])
def test_proxy_headers_carry_the_client_from_haproxy_to_haproxy(version, value):
    own = "--interface", "127.0.0.9", "-w", " %{local_port}"
    settings = f"accept-proxy,{SERVE},send-proxy={version}", f"send-proxy={version}"
    with portwise(PROXIED, value, *settings):
        for port, scheme in (V1, "https"), (V2, "https"), (FRONT + 1, "http"):
            _, _, seen, source = curl(port, scheme, *own).split()
            assert seen == f"127.0.0.9:{source}"
            origin = json.loads(admin("/connections"))[-1]["origin"]
            assert origin == (seen if scheme == "https" else None)


def test_a_proxy_header_is_never_guessed():
    with portwise(HTTP, "http", "accept-proxy", ""):
        assert curl(FRONT, "http", "--haproxy-protocol").startswith("0 HTTP/1.1")
        assert curl(FRONT, "http").startswith("curl:")
        eventually(lambda: last()["closeCause"] == "bad-proxy-header")
        assert curl(FRONT + 1, "http", "--haproxy-protocol").startswith("curl:")
        eventually(lambda: (last()["closeCause"], last()["observed"]) == ("mismatch", "proxy-v1"))


def test_no_route_or_conflict_leads_plaintext_to_an_https_backend():
    spec = {
        "parentRefs": [{"group": "", "kind": "Service", "name": "web"}],
        "rules": [{"backendRefs": [{"name": "secret", "port": HTTPS}]}],
    }
    route = {"kind": "HTTPRoute", "metadata": {"name": "route"}, "spec": spec}
    with portwise(HTTP, "http", SERVE, more=[route, endpoint_slice("secret", HTTPS, "https")]):
        assert "is declared to need TLS" in curl(FRONT, "https")
    with portwise(HTTP, "https", SERVE, more=[endpoint_slice("rival", HTTP, "http")]):
        assert curl(FRONT, "https").startswith("curl:")
        assert "its backend needs TLS" in str(last()["notes"])


def test_a_stream_that_is_cut_off_does_not_look_whole():
    serving = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    serving.load_cert_chain("backend.pem")
    trusting = ssl.create_default_context(cafile="ca.crt")
    trusting.options &= ~ssl.OP_IGNORE_UNEXPECTED_EOF
    with (
        socket.create_server(("127.0.0.1", ECHO_END)) as listener,
        portwise(ECHO_END, "tcp", f"{SERVE},{VERIFY}"),
        socket.create_connection(("127.0.0.1", FRONT), timeout=20) as plain,
        trusting.wrap_socket(plain, server_hostname="front.test", suppress_ragged_eofs=False) as it,
    ):
        with serving.wrap_socket(listener.accept()[0], server_side=True) as server:
            server.sendall(b"first half")
        assert it.recv(100) == b"first half"
        with pytest.raises(ssl.SSLError, match="EOF"):
            it.recv(100)
