"""Whom the server answers, and what one client can take from the others."""

import io
import json
import select
import socket
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
from arfnet_zoo.serve.app import create_app
from arfnet_zoo.serve.limits import Limits
from hypothesis import given
from hypothesis import strategies as st
from live_server import in_thread, serving, wait_for
from PIL import Image

from arfnet_zoo.data.preprocessing import Preprocessing
from arfnet_zoo.inference.predicting import Predictor
from arfnet_zoo.serve import listening
from arfnet_zoo.system.errors import ZooError

RED = 170, 70, 70


def picture(side=40, colour=RED, kind="PNG", mode="RGB", **options):
    file = io.BytesIO()
    Image.new(mode, (side, side), colour).save(file, kind, **options)
    return file.getvalue()


def head(length):
    return b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % length


def connect(server, sent=b""):
    connection = socket.create_connection(server.address, timeout=30)
    connection.sendall(sent)
    return connection


@pytest.fixture(scope="module")
def guarded(trained):
    hosts = ["https://Zoo.example:8443/", "bücher.example"]
    with in_thread(create_app({"m": trained()}, allowed_hosts=hosts)) as server:
        yield server


@pytest.mark.parametrize(
    ("name", "status"),
    [
        *[(name, 200) for name in ("localhost", "LOCALHOST.:80", "127.0.0.2:1", "[::1]:8000")],
        *[(name, 200) for name in ("zoo.example", "app.localhost", "xn--bcher-kva.example")],
        *[(name, 403) for name in ("other.example", "localhost.example", "127.0.0.1.example")],
        *[(name, 403) for name in ("a.zoo.example", "0.0.0.0", "a@localhost", "[::1", "null", "")],
    ],
)
def test_only_loopback_and_allowed_names_are_answered(guarded, name, status):
    for header, value in (("Host", name), ("Origin", f"http://{name}"), ("Origin", name)):
        response = guarded.client.post("/predict", content=picture(), headers={header: value})
        assert response.status_code == status
        assert status == 200 or header in response.json()["error"]


@given(st.text("abl.:@/[]%-1 ", max_size=8), st.sampled_from(["localhost", "127.0.0.1"]))
def test_a_loopback_name_inside_another_is_refused(guarded, noise, name):
    host = f"{name}{noise.replace('/', '')}@other.example"
    assert guarded.client.get("/", headers={"Host": host}).status_code == 403


@pytest.mark.parametrize(
    ("flags", "statuses"),
    [
        ([], [200, 403, 403]),
        (["--allow-host", "zoo.example"], [200, 200, 403]),
        (["--no-auth"], [200, 200, 200]),
        (["--api-key", "k"], [200, 200, 200]),
        (["--api-key", "k", "--allow-host", "zoo.example"], [200, 200, 403]),
    ],
)
def test_the_command_checks_hosts_unless_it_is_opened(run, saved, monkeypatch, flags, statuses):
    apps = []
    monkeypatch.setattr(listening.Server, "run", lambda server, _: apps.append(server.config.app))
    run("serve", saved, "--port", 0, *flags)
    monkeypatch.undo()
    with in_thread(apps[0]) as server:
        hosts = "localhost", "zoo.example", "other.example"
        assert [server.client.get("/", headers={"Host": h}).status_code for h in hosts] == statuses


def test_an_empty_key_and_a_pattern_for_a_host_are_refused(run, model, monkeypatch):
    assert "one name" in run("serve", "missing", "--allow-host", "*.example", status=1)
    with pytest.raises(ZooError, match="not empty"):
        create_app({"m": model}, api_key="")
    monkeypatch.setenv("ARFNET_ZOO_API_KEY", "")
    assert "not empty" in run("serve", "missing", status=1)


def test_without_the_key_nothing_names_a_model(model):
    with in_thread(create_app({"tumours": model}, api_key="k")) as server:
        for path in ("/", "/docs", "/openapi.json", "/ready", "/models", "/metrics", "/models/x"):
            assert "tumours" not in server.client.get(path).text
        asked = [server.client.post(f"/models/{name}/predict") for name in ("tumours", "x")]
        assert [response.status_code for response in asked] == [401, 401]


def test_every_error_has_one_form(model, monkeypatch):
    with in_thread(create_app({"m": model})) as server:
        wait_for(lambda: server.client.get("/ready").status_code == 200)
        responses = [server.client.get("/nowhere"), server.client.get("/predict")]
        monkeypatch.setattr(Predictor, "classify", lambda *_: 1 / 0)
        responses.append(server.client.post("/predict", content=picture()))
        assert [(r.status_code, list(r.json())) for r in responses] == [
            (status, ["error"]) for status in (404, 405, 500)
        ]
        assert responses[1].headers["allow"] == "POST"
        for sent, status in ((b"hello\r\n\r\n", 400), (b"GET / HTTP/1.1\r\nA: ".ljust(65537), 431)):
            with connect(server, sent) as connection:
                headers, _, body = connection.makefile("rb").read().partition(b"\r\n\r\n")
            assert (int(headers.split()[1]), list(json.loads(body))) == (status, ["error"])


def test_silent_connections_are_closed_but_a_slow_answer_is_not(model, monkeypatch):
    monkeypatch.setattr(listening, "_SILENT_SECONDS", 0.3)
    with in_thread(create_app({"m": model})) as server:
        for sent in (b"", b"GET / HT", b"GET /health HTTP/1.1\r\nHost: x\r\n\r\nGET / HT"):
            with connect(server, sent) as connection:
                assert (b"200 OK" in connection.makefile("rb").read()) == (b"health" in sent)
        with connect(server, b"GET / HTTP/1.1\r\nA: ") as dripping, pytest.raises(ConnectionError):
            wait_for(lambda: not dripping.send(b"a"), 10)

        read = Preprocessing.read
        monkeypatch.setattr(Preprocessing, "read", lambda *given: time.sleep(1) or read(*given))
        assert server.client.post("/predict", content=picture()).json()[0]["label"] == "red"


def test_stalled_uploads_give_way(model):
    limits = Limits(megabytes=1)
    with in_thread(create_app({"m": model}, limits=limits)) as server, ExitStack() as stack:
        almost = head(2**20) + bytes(2**20 - 1)
        stalled = [stack.enter_context(connect(server, almost)) for _ in range(8)]
        time.sleep(0.5)
        for _ in range(3):
            assert server.client.post("/predict", content=picture()).json()[0]["label"] == "red"
        (evicted,) = select.select(stalled, [], [], 10)[0]
        assert evicted.recv(1024).startswith(b"HTTP/1.1 503")


def test_a_pause_ends_an_upload_but_a_slow_one_arrives(model):
    image = picture()
    with (
        in_thread(create_app({"m": model}, limits=Limits(silent_seconds=0.8))) as server,
        connect(server, head(len(image))) as paused,
        connect(server, head(len(image))) as slow,
    ):
        for start in range(0, len(image), 10):
            time.sleep(0.1)
            slow.sendall(image[start : start + 10])
        assert slow.recv(1024).startswith(b"HTTP/1.1 200")
        assert paused.recv(1024).startswith(b"HTTP/1.1 408")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_no_request_adds_a_gigabyte(saved, tmp_path):
    def kilobytes(field):
        status = Path(f"/proc/{server.process.pid}/status").read_text()
        return int(status.partition(f"{field}:")[2].split()[0])

    def outcomes(files):
        answers = server.client.post("/predict", files=[("f", file) for file in files]).json()
        return [a["status"] if "status" in a else a[0]["label"] for a in answers]

    large = picture(5400, (*RED, 254), mode="RGBA", compress_level=1)
    huge, phone = picture(15_800, 0, mode="1"), picture(14_200, kind="JPEG")
    # One such character makes Python keep four bytes for each of the others.
    wide = '{"inputs": "data:,\N{GRINNING FACE}%s"}' % ("A" * (63 * 2**20))
    # Decoding has a thread for each of torch's, and only this call gives more than the cores.
    program = "import torch, arfnet_zoo.cli as c; torch.set_num_threads(8); c.main()"
    with serving(tmp_path, saved, start=("-c", program)) as server:
        before = kilobytes("VmRSS")
        assert server.client.post("/predict", content=wide).status_code == 422
        files = [large] * 4 + [large[:-2000]] * 6 + [huge, phone, bytes(50 * 2**20)]
        assert outcomes(files) == ["red"] * 4 + [422] * 6 + [413, "red", 422]
        assert kilobytes("VmHWM") - before < 10**9 / 1024
