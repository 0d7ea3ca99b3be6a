"""A gRPC server or client with the defaults of Debian's grpcio.

usage: grpc_peer.py serve ADDRESS | call ADDRESS COUNT
"""

import asyncio
import sys
import time

import grpc  # type: ignore[import-not-found, import-untyped, unused-ignore]

CHANNELS, CALLS_AT_ONCE = 8, 32
REQUEST, RESPONSE = b"?" * 128, b"x" * 1024


async def answer(request: bytes, _context: object) -> bytes:
    return RESPONSE if request == REQUEST else b""


async def serve(address: str) -> None:
    methods = {"Get": grpc.unary_unary_rpc_method_handler(answer)}
    server = grpc.aio.server(handlers=[grpc.method_handlers_generic_handler("Bench", methods)])
    server.add_insecure_port(address)
    await server.start()
    await server.wait_for_termination()


async def call(address: str, count: int) -> None:
    """Prints the seconds that the calls take."""
    # Channels to one address would otherwise share a connection.
    options = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
    channels = [grpc.aio.insecure_channel(address, options) for _ in range(CHANNELS)]

    async def caller(index: int) -> None:
        get = channels[index % CHANNELS].unary_unary("/Bench/Get")
        for _ in range(count // (CHANNELS * CALLS_AT_ONCE)):
            if await get(REQUEST, timeout=30) != RESPONSE:
                sys.exit("a wrong response")

    began = time.monotonic()
    await asyncio.gather(*map(caller, range(CHANNELS * CALLS_AT_ONCE)))
    print(time.monotonic() - began)
    for channel in channels:
        await channel.close()


if __name__ == "__main__":
    is_server = sys.argv[1] == "serve"
    asyncio.run(serve(sys.argv[2]) if is_server else call(sys.argv[2], int(sys.argv[3])))
