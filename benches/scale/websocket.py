"""As much of a WebSocket client (RFC 6455) as the control protocol needs: whole text messages."""

import asyncio
import base64
import os
import ssl

FINAL_TEXT = 0x81
MASKED = 0x80
# A length byte with one of these values is followed by the real length, in so many bytes.
EXTENDED_LENGTHS = {126: 2, 127: 8}


class WebSocket:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.reader = reader
        self.writer = writer

    def send(self, text: str) -> None:
        payload = text.encode()
        if len(payload) >= min(EXTENDED_LENGTHS):
            head = bytes([FINAL_TEXT, MASKED | 126]) + len(payload).to_bytes(2)
        else:
            head = bytes([FINAL_TEXT, MASKED | len(payload)])
        # A mask of zeros leaves the payload as it is.
        self.writer.write(head + bytes(4) + payload)

    async def receive(self) -> str:
        kind, length = await self.reader.readexactly(2)
        if kind != FINAL_TEXT:
            raise ConnectionError(f"a frame begins with {kind:#x}, and is no whole text")
        if length in EXTENDED_LENGTHS:
            length = int.from_bytes(await self.reader.readexactly(EXTENDED_LENGTHS[length]))
        return (await self.reader.readexactly(length)).decode()


async def connect(
    address: tuple[str, int], name: str, path: str, trust: ssl.SSLContext, token: str
) -> WebSocket:
    """Connects to the server at `address`, whose certificate must be for `name`."""
    reader, writer = await asyncio.open_connection(*address, ssl=trust, server_hostname=name)
    key = base64.b64encode(os.urandom(16)).decode()
    writer.write(
        f"GET {path} HTTP/1.1\r\nHost: {name}\r\nAuthorization: Bearer {token}\r\n"
        "Connection: Upgrade\r\nUpgrade: websocket\r\n"
        f"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: {key}\r\n\r\n".encode()
    )
    head = await reader.readuntil(b"\r\n\r\n")
    if not head.startswith(b"HTTP/1.1 101"):
        raise ConnectionError(f"the upgrade is refused: {head!r}")
    return WebSocket(reader, writer)
