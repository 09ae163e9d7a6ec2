"""Batching, overload and warm-up, with a model that runs only when the test lets it."""

import asyncio
import threading

import httpx2
import pytest
from arfnet_zoo.serve.app import create_app
from arfnet_zoo.serve.limits import Limits

from arfnet_zoo.inference.predicting import Predictor


class Gate(threading.Event):
    def __init__(self):
        super().__init__()
        self.batches = []


@pytest.fixture
def gate(monkeypatch):
    gate, probabilities = Gate(), Predictor.classify

    def held(predictor, frames):
        gate.batches.append(len(frames))
        assert gate.wait(60)
        return probabilities(predictor, frames)

    monkeypatch.setattr(Predictor, "classify", held)
    yield gate
    gate.set()


@pytest.fixture
def image(source_folder):
    return (source_folder / "red/red-0.png").read_bytes()


def client_of(app):
    return httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url="http://test")


async def queued(client, count):
    async with asyncio.timeout(60):
        while f"arfnet_zoo_queued_images {count}.0" not in (await client.get("/metrics")).text:
            await asyncio.sleep(0.01)


def test_overload_gets_503_and_the_accepted_are_batched(model, gate, image):
    async def scenario(client):
        waiting = [asyncio.create_task(client.post("/predict", content=image)) for _ in range(12)]
        await queued(client, 12)
        refused = await client.post("/predict", content=image)
        assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
        assert (await client.get("/health")).status_code == 200
        await asyncio.sleep(0.5)
        gate.set()
        assert [(await task).json()[0]["label"] for task in waiting] == ["red"] * 12
        assert max(gate.batches) >= 4
        assert (await client.post("/predict", content=image)).status_code == 200

    asyncio.run(scenario(client_of(create_app({"m": model}, limits=Limits(queue=12)))))


def test_a_client_that_leaves_frees_its_place(model, gate, image):
    app = create_app({"m": model})

    async def scenario(client):
        first = asyncio.create_task(client.post("/predict", content=image))
        while not gate.batches:
            await asyncio.sleep(0.01)
        messages, sent = asyncio.Queue(), asyncio.Queue()
        messages.put_nowait({"type": "http.request", "body": image})
        scope = {"type": "http", "method": "POST", "path": "/predict", "query_string": b""}
        leaver = asyncio.create_task(app(scope | {"headers": []}, messages.get, sent.put))
        await queued(client, 2)
        messages.put_nowait({"type": "http.disconnect"})
        await leaver
        await queued(client, 1)
        gate.set()
        await first
        await asyncio.sleep(0.2)
        assert gate.batches == [1]

    asyncio.run(scenario(client_of(app)))


def test_ready_only_after_warming_up(model, gate):
    app = create_app({"m": model})

    async def scenario(client):
        async with app.router.lifespan_context(app), asyncio.timeout(60):
            assert (await client.get("/ready")).status_code == 503
            assert (await client.get("/health")).status_code == 200
            gate.set()
            while (await client.get("/ready")).status_code != 200:
                await asyncio.sleep(0.01)
        assert {1, 2, 4} <= set(gate.batches)

    asyncio.run(scenario(client_of(app)))


def test_a_request_at_the_limit_is_taken_even_by_a_small_queue(model, image):
    client = client_of(create_app({"m": model}, limits=Limits(queue=2)))
    answers = asyncio.run(client.post("/predict", files=[("file", image)] * Limits.images)).json()
    assert [answer[0]["label"] for answer in answers] == ["red"] * Limits.images


def test_a_stalled_upload_is_cut_off(model):
    async def stalling():
        yield b"start"
        await asyncio.sleep(60)

    client = client_of(create_app({"m": model}, limits=Limits(upload_seconds=0.1)))
    assert asyncio.run(client.post("/predict", content=stalling())).status_code == 408
