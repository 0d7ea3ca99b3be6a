"""Many sidecars in one process, which speak the real protocol to the real controller.

tests/controller/protocol.rs runs a few of them, so this needs only Python's own library.
"""

import asyncio
import json
import ssl
import time
from collections.abc import Callable
from dataclasses import dataclass

import objects
import websocket

ADDRESSES = 20
HELLO = {
    "type": "hello",
    "version": 2,
    "release": "benchmark",
    "capabilities": ["typed-answers", "pushed-trust", "access-policy", "full-routes"],
}


@dataclass
class Controller:
    address: tuple[str, int]
    # The name that its certificate has.
    name: str
    ca: str
    token: str


class Crowd:
    """Each follows Service 0, and `ADDRESSES - 1` others."""

    def __init__(self, size: int, controller: Controller) -> None:
        self.size = size
        self.controller = controller
        self.trust = ssl.create_default_context(cadata=controller.ca)
        self.arrivals: asyncio.Queue[float] = asyncio.Queue()
        self.joining = asyncio.Semaphore(20)

    async def sidecar(self, number: int) -> None:
        controller = self.controller
        async with self.joining:
            socket = await websocket.connect(
                controller.address, controller.name, "/v1/discovery", self.trust, controller.token
            )
        socket.send(json.dumps(HELLO))
        others = (1 + (number * ADDRESSES + step) % 4999 for step in range(1, ADDRESSES))
        for service in 0, *others:
            socket.send(json.dumps({"type": "subscribe", "address": objects.cluster_ip(service)}))
        while True:
            message = json.loads(await socket.receive())
            match message["type"]:
                case "view":
                    self.arrivals.put_nowait(time.monotonic())
                case "heartbeat":
                    socket.send(json.dumps({"type": "alive"}))
                case "trust":
                    socket.send(json.dumps({"type": "trusted", "serial": message["serial"]}))

    async def take(self, count: int) -> list[float]:
        async with asyncio.timeout(120):
            return [await self.arrivals.get() for _ in range(count)]

    async def delays(self, rounds: int, declare: Callable[[str], None]) -> list[float]:
        """From just before each change is sent to the API server, to each sidecar's having it.

        `declare` makes the change: it gives the slice of Service 0 another appProtocol.
        """
        delays: list[float] = []
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(self.sidecar(number)) for number in range(self.size)]
            await self.take(self.size * ADDRESSES)
            for turn in range(rounds):
                began = time.monotonic()
                await asyncio.to_thread(declare, ("tcp", "http")[turn % 2])
                delays += [arrival - began for arrival in await self.take(self.size)]
                await asyncio.sleep(0.2)
            for task in tasks:
                task.cancel()
        return sorted(delays)
