"""Many sidecars in one process, which speak the real protocol to the real controller."""

import asyncio
import json
import ssl
import time

import objects
import websockets  # type: ignore[import-not-found]

HOST = "portwise.portwise.svc"
ADDRESSES = 20


class Crowd:
    """Each follows Service 0, and `ADDRESSES - 1` others."""

    def __init__(self, size: int, controller: str, ca: str, token: str) -> None:
        self.size, self.controller, self.token = size, controller, token
        self.trust = ssl.create_default_context(cadata=ca)
        self.arrivals: asyncio.Queue[float] = asyncio.Queue()
        self.joining = asyncio.Semaphore(20)

    async def sidecar(self, number: int) -> None:
        async with self.joining:
            socket = await websockets.connect(
                f"wss://{self.controller}:8443/v1/discovery",
                ssl=self.trust,
                server_hostname=HOST,
                extra_headers={"Authorization": f"Bearer {self.token}"},
                ping_interval=None,
            )
        others = (1 + (number * ADDRESSES + step) % 4999 for step in range(1, ADDRESSES))
        for service in 0, *others:
            await socket.send(
                json.dumps({"type": "subscribe", "address": objects.cluster_ip(service)})
            )
        async for message in socket:
            if json.loads(message)["type"] == "heartbeat":
                await socket.send('{"type": "alive"}')
            elif '"answer"' in str(message):
                self.arrivals.put_nowait(time.monotonic())

    async def take(self, count: int) -> list[float]:
        async with asyncio.timeout(120):
            return [await self.arrivals.get() for _ in range(count)]

    async def delays(self, rounds: int) -> list[float]:
        """From just before each change is sent to the API server, to each sidecar's having it."""
        delays: list[float] = []
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(self.sidecar(number)) for number in range(self.size)]
            await self.take(self.size * ADDRESSES)
            for turn in range(rounds):
                began, value = time.monotonic(), ("tcp", "http")[turn % 2]
                await asyncio.to_thread(objects.change, 0, "/ports/0/appProtocol", value)
                delays += [arrival - began for arrival in await self.take(self.size)]
                await asyncio.sleep(0.2)
            for task in tasks:
                task.cancel()
        return sorted(delays)
