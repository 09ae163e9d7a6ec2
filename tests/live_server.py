"""`arfnet-zoo serve` as a real process on a free loopback port."""

import os
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from types import SimpleNamespace

import httpx2


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result


@contextmanager
def serving(folder, *arguments, **environment):
    log = folder / "server.log"
    command = [sys.executable, "-m", "arfnet_zoo", "serve", "--port", "0", *map(str, arguments)]
    environment = os.environ | environment
    with (
        log.open("w") as file,
        subprocess.Popen(command, stdout=file, stderr=file, env=environment) as process,
    ):

        def address():
            assert process.poll() is None, log.read_text()
            return re.search(r"http://\S+(?=\n)", log.read_text())

        try:
            url = wait_for(address)[0]
            with httpx2.Client(base_url=url, timeout=120, trust_env=False) as client:
                wait_for(lambda: client.get("/ready").status_code == 200)
                yield SimpleNamespace(url=url, client=client, process=process, log=log)
        finally:
            process.kill()
