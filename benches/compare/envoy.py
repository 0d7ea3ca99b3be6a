"""Envoy as one proxy, and as a pair with mutual TLS that stands in for another mesh's sidecars."""

import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from contenders import Contender, Mode, Setup, version
from processes import ROOT, drop_from_cache

Config = dict[str, Any]
Address = tuple[str, int]


@dataclass(frozen=True)
class Hop:
    listen: Address
    upstream: Address


@cache
def binary() -> Path | None:
    found = (path for path in (ROOT / "target/tools/envoy").glob("**/envoy") if path.is_file())
    # The small one is a launcher, which would be measured in its place.
    return max(found, key=lambda path: path.stat().st_size, default=None)


def contender() -> Contender | None:
    program = binary()
    if program is None:
        return None

    def alone(setup: Setup) -> list[str]:
        hop = Hop(("127.0.0.1", setup.listen), ("127.0.0.1", setup.backend))
        return command(setup, hop, {}, {})

    drop_from_cache(program)
    return Contender("Envoy", version(str(program), "--version").split()[-1].split("/")[1], alone)


def client_sidecar(setup: Setup, hop: Hop) -> list[str]:
    context = tls_context(setup.folder / "client", "server")
    socket = typed("transport_sockets.tls.v3.UpstreamTlsContext", common_tls_context=context)
    return command(setup, hop, {}, {"transport_socket": socket})


def server_sidecar(setup: Setup, hop: Hop) -> list[str]:
    socket = typed(
        "transport_sockets.tls.v3.DownstreamTlsContext",
        common_tls_context=tls_context(setup.folder / "server", "client"),
        require_client_certificate=True,
    )
    return command(setup, hop, {"transport_socket": socket}, {})


def tls_context(identity: Path, peer: str) -> Config:
    """TLS 1.3 with the certificate in the folder `identity`, and only with the account `peer`."""

    def file(name: str) -> Config:
        return {"filename": str(identity / name)}

    name = {"san_type": "URI", "matcher": {"exact": f"spiffe://bench/ns/default/sa/{peer}"}}
    versions = ("tls_minimum_protocol_version", "tls_maximum_protocol_version")
    return {
        "tls_params": dict.fromkeys(versions, "TLSv1_3"),
        "tls_certificates": [
            {"certificate_chain": file("tls.crt"), "private_key": file("tls.key")}
        ],
        "validation_context": {
            "trusted_ca": file("ca.crt"),
            "match_typed_subject_alt_names": [name],
        },
    }


def command(setup: Setup, hop: Hop, to_clients: Config, to_upstream: Config) -> list[str]:
    """`to_clients` adds to the listener's filter chain, and `to_upstream` to the cluster."""
    chain = {"filters": [relay(setup.mode)], **to_clients}
    resources = {
        "listeners": [{"address": socket_address(hop.listen), "filter_chains": [chain]}],
        "clusters": [cluster(setup.mode, hop.upstream) | to_upstream],
    }
    config = setup.write("json", json.dumps({"static_resources": resources}))
    return [str(binary()), "-c", config, "--concurrency", "1", "--disable-hot-restart"]


def relay(mode: Mode) -> Config:
    if mode in ("tcp", "bulk"):
        return typed("filters.network.tcp_proxy.v3.TcpProxy", stat_prefix="b", cluster="b")
    route = {"match": {"prefix": "/"}, "route": {"cluster": "b"}}
    return typed(
        "filters.network.http_connection_manager.v3.HttpConnectionManager",
        stat_prefix="b",
        generate_request_id=False,
        upgrade_configs=[{"upgrade_type": "websocket"}],
        route_config={"virtual_hosts": [{"name": "b", "domains": ["*"], "routes": [route]}]},
        http_filters=[typed("filters.http.router.v3.Router", dynamic_stats=False)],
    )


def cluster(mode: Mode, upstream: Address) -> Config:
    breakers = dict.fromkeys(("max_connections", "max_pending_requests", "max_requests"), 100000)
    endpoints = [{"lb_endpoints": [{"endpoint": {"address": socket_address(upstream)}}]}]
    return {
        "name": "b",
        "load_assignment": {"cluster_name": "b", "endpoints": endpoints},
        "circuit_breakers": {"thresholds": [breakers]},
        **({"http2_protocol_options": {}} if mode == "h2c" else {}),
        **({"max_requests_per_connection": 1} if mode == "unpooled" else {}),
    }


def socket_address(address: Address) -> Config:
    ip, port = address
    return {"socket_address": {"address": ip, "port_value": port}}


def typed(name: str, **fields: object) -> Config:
    config = {"@type": f"type.googleapis.com/envoy.extensions.{name}", **fields}
    return {"name": name, "typed_config": config}
