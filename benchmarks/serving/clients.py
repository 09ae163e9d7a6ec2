"""Starting a server on loopback, and sending it images."""

import asyncio
import http.client
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import aiohttp


@dataclass(frozen=True)
class Server:
    port: int
    pid: int

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}/predict"


@contextmanager
def started(*command: object, image: bytes) -> Iterator[Server]:
    """Run a server command on a free port, from when it has first classified `image`."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    arguments = [*map(str, command), "--port", str(port)]
    process = subprocess.Popen(arguments, stdout=sys.stderr, start_new_session=True)
    try:
        while process.poll() is None:
            with suppress(aiohttp.ClientConnectorError):
                send(Server(port, process.pid), [image], 1)
                break
            time.sleep(0.1)
        yield Server(port, process.pid)
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def wait_until_ready(server: Server) -> None:
    """Ours chooses its runtime before it is ready. A peer has no such route."""
    connection = http.client.HTTPConnection("127.0.0.1", server.port)
    while True:
        connection.request("GET", "/ready")
        with connection.getresponse() as response:
            response.read()
            if response.status != 503:
                return
        time.sleep(0.5)


def form(image: bytes) -> aiohttp.MultipartWriter:
    writer = aiohttp.MultipartWriter("form-data")
    writer.append(image).set_content_disposition("form-data", name="file", filename="image.jpg")
    return writer


def send(server: Server, images: Iterable[bytes], clients: int) -> list[float]:
    """Each client sends the next image as soon as it has its answer. Returns the latencies."""
    remaining, latencies = iter(images), []

    async def client() -> None:
        async with aiohttp.ClientSession(raise_for_status=True) as session:
            for image in remaining:
                begun = time.perf_counter()
                async with session.post(server.url, data=form(image)) as response:
                    assert (await response.json())[0]["label"]
                latencies.append(time.perf_counter() - begun)

    async def all_gather() -> None:
        await asyncio.gather(*(client() for _ in range(clients)))

    asyncio.run(all_gather())
    return latencies


def for_seconds(images: list[bytes], seconds: float) -> Iterator[bytes]:
    deadline, sent = time.perf_counter() + seconds, 0
    while time.perf_counter() < deadline:
        yield images[sent % len(images)]
        sent += 1
