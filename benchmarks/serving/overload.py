"""Five minutes at twice the server's capacity, with bad uploads and dropped connections mixed in.

python -m benchmarks.serving.overload MODEL path/to/images
"""

import argparse
import asyncio
import random
import time
from collections import Counter
from pathlib import Path

import aiohttp
import psutil

from arfnet_zoo import load, predict
from arfnet_zoo.data.files import find_images
from benchmarks.serving.clients import Server, for_seconds, form, send, started
from benchmarks.workloads import ZOO

Expected = tuple[bytes, str, float]


async def attempt(session: aiohttp.ClientSession, server: Server, expected: Expected) -> str:
    image, label, score = expected
    (kind,) = random.choices(["good", "bad", "dropped"], [8, 1, 1])
    if kind == "dropped":
        _, writer = await asyncio.open_connection("127.0.0.1", server.port)
        head = "POST /predict HTTP/1.1\r\nHost: localhost\r\n"
        head += f"Content-Length: {len(image)}\r\n\r\n"
        writer.write(head.encode() + random.choice([image, image[:1000]]))
        await asyncio.sleep(random.random())
        writer.close()
        return kind
    if kind == "bad":
        image = random.choice([image[: len(image) // 2], random.randbytes(5000), b""])
    try:
        async with session.post(server.url, data=form(image)) as response:
            answer = await response.json()
    except aiohttp.ClientError as error:
        return f"FAULT: {type(error).__name__}"
    if response.status == 503 and "Retry-After" in response.headers:
        return "503"
    if kind == "bad" and response.status // 100 == 4:
        return "4xx"
    if kind == "good" and response.status == 200:
        is_right = answer[0]["label"] == label and abs(answer[0]["score"] - score) < 0.05
        return "right" if is_right else "FAULT: wrong answer"
    return f"FAULT: {response.status}"


async def flood(server: Server, cases: list[Expected], rate: float, seconds: float) -> None:
    outcomes, memory, begun = Counter(), [], time.perf_counter()
    connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=2)
    async with aiohttp.ClientSession(connector=connector) as session, asyncio.TaskGroup() as tasks:
        for number in range(round(rate * seconds)):
            await asyncio.sleep(begun + number / rate - time.perf_counter())
            task = tasks.create_task(attempt(session, server, random.choice(cases)))
            task.add_done_callback(lambda done: outcomes.update([done.result()]))
            if number % round(rate * seconds / 10) == 0:
                memory.append(psutil.Process(server.pid).memory_info().rss // 10**6)
    print(f"{rate:.0f} requests a second: {dict(outcomes)}\nMB, at even intervals: {memory}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("images", type=Path)
    parser.add_argument("--seconds", type=float, default=300)
    args = parser.parse_args()
    random.seed(0)
    found = predict(load(args.model), random.sample(find_images(args.images), 200))
    # Rounding may swap two classes that are level, so such images would prove nothing.
    cases = [(p.path.read_bytes(), p.label, p.score) for p in found if p.score > p.top[1][1] + 0.1]
    images = [case[0] for case in cases]
    with started(*ZOO, "serve", args.model, image=images[0]) as server:
        begun = time.perf_counter()
        capacity = len(send(server, for_seconds(images, 10), 32)) / (time.perf_counter() - begun)
        # Eight requests in ten are good, and they alone make twice the capacity.
        asyncio.run(flood(server, cases, 2 * capacity / 0.8, args.seconds))
