"""The server on a free loopback port: as a real process, or in a thread."""

import os
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from types import SimpleNamespace

import httpx2
from arfnet_zoo.serve.listening import Server, bind, url_of


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result


@contextmanager
def launched(folder, verb, *arguments, start=("-m", "arfnet_zoo"), **environment):
    """A command's process, once it has printed its URL."""
    log = folder / "server.log"
    command = [sys.executable, *start, verb, "--port", "0", *map(str, arguments)]
    environment = os.environ | environment
    with (
        log.open("w") as file,
        subprocess.Popen(command, stdout=file, stderr=file, env=environment) as process,
    ):

        def address():
            assert process.poll() is None, log.read_text()
            return re.search(r"http://\S+(?=\n)", log.read_text())

        try:
            yield SimpleNamespace(url=wait_for(address)[0], process=process, log=log)
        finally:
            process.kill()


@contextmanager
def serving(folder, *arguments, **options):
    with (
        launched(folder, "serve", *arguments, **options) as server,
        httpx2.Client(base_url=server.url, timeout=120, trust_env=False) as server.client,
    ):
        wait_for(lambda: server.client.get("/ready").status_code == 200)
        yield server


@contextmanager
def in_thread(app, port=0, **options):
    """Much quicker to start than a process, and open to monkeypatching."""
    with bind("127.0.0.1", port) as listener:
        server, url, address = (
            Server(app, listener, **options),
            url_of(listener),
            listener.getsockname(),
        )
        with (
            server.in_thread(),
            httpx2.Client(base_url=url, timeout=120, trust_env=False) as client,
        ):
            wait_for(lambda: server.started)
            yield SimpleNamespace(url=url, client=client, address=address)
