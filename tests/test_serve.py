"""A real server process, used as its clients use it."""

import base64
import io
import json
import shutil
import signal
import socket
import subprocess
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from huggingface_hub import InferenceClient
from live_server import serving, wait_for
from PIL import Image
from toys import python

from arfnet_zoo import adapt, configure, load, predict, save

NAMES = ["<img src=x onerror=alert(1)>", "grün", "red"]


@pytest.fixture(scope="module")
def server(tmp_path_factory, trained, target_folder, exported):
    folder = tmp_path_factory.mktemp("served")
    source = save(trained(), folder / "source")
    adapted = configure(adapt(trained(), target_folder, guides=()), classes=NAMES)
    models = source, save(adapted, folder / "adapted"), exported
    limits = "--max-megabytes", 1, "--max-images", 4, "--max-pixels", 1_000_000
    with serving(folder, *models, *limits) as running:
        running.source = load(source)
        yield running
        assert "Traceback" not in running.log.read_text()


@pytest.fixture(scope="module")
def paths(source_folder):
    return [source_folder / name / f"{name}-0.png" for name in ("blue", "green", "red")]


def text(path):
    return base64.b64encode(path.read_bytes()).decode()


def best(answers):
    return [answer[0]["label"] for answer in answers]


def png(side):
    file = io.BytesIO()
    Image.new("L", (side, side)).save(file, "PNG")
    return file.getvalue()


def test_every_form_gives_the_library_answer(server, paths):
    path, post = paths[1], server.client.post
    (expected,) = predict(server.source, path, top_k=2)
    for response in (
        post("/predict?top_k=2", content=path.read_bytes()),
        post("/predict", files={"any": path.read_bytes()}, data={"top_k": "2"}),
        post("/predict", json={"inputs": text(path), "parameters": {"top_k": 2}}),
        post("/predict?top_k=2", json={"inputs": f"data:image/png;base64,{text(path)}"}),
        post("/models/model/predict?top_k=2", content=path.read_bytes()),
    ):
        assert response.json() == [
            {"label": label, "score": pytest.approx(score, abs=0.02), "unfamiliar": False}
            for label, score in expected.top
        ]


def test_one_bad_image_does_not_fail_its_neighbours(server, paths):
    images = [paths[2].read_bytes(), b"text", png(1001), paths[0].read_bytes()]
    as_files = server.client.post("/predict", files=[("file", image) for image in images])
    as_json = server.client.post(
        "/predict", json={"inputs": [base64.b64encode(image).decode() for image in images]}
    )
    for first, junk, large, last in (as_files.json(), as_json.json()):
        assert best([first, last]) == ["red", "blue"]
        assert (junk["status"], large["status"]) == (422, 413)


def test_concurrent_clients_get_their_own_answers(server, source_folder):
    paths = sorted(source_folder.glob("*/*"), key=lambda path: path.name[-5])

    def ask(path):
        return server.client.post("/predict", content=path.read_bytes()).json()

    with ThreadPoolExecutor(16) as pool:
        assert best(pool.map(ask, paths)) == [path.parent.name for path in paths]


@pytest.mark.parametrize(
    ("sent", "status", "cause"),
    [
        ({"content": b""}, 400, "no image"),
        ({"content": b"%PDF-1.4"}, 422, "not an image"),
        ({"content": png(500)[:150]}, 422, "damaged"),
        ({"content": png(1001)}, 413, "1,000,000 pixels"),
        ({"content": bytes(2**20 + 1)}, 413, "1 MB"),
        ({"content": iter([bytes(2**19)] * 3)}, 413, "1 MB"),
        ({"files": [("file", png(8))] * 5}, 413, "4 images"),
        ({"json": {"inputs": ["AAAA"] * 5}}, 413, "4 images"),
        ({"json": {"inputs": "http://127.0.0.1/a.png"}}, 400, "fetches no URL"),
        ({"json": {"inputs": __file__}}, 422, "not an image"),
        ({"json": {"inputs": "", "parameters": {"top_k": 0}}}, 422, "top_k"),
        ({"content": png(8), "params": {"top_k": "all"}}, 422, "top_k"),
        ({"content": b"{"}, 400, "JSON"),
        ({"content": b"x", "headers": {"content-type": "multipart/form-data"}}, 400, "malformed"),
    ],
)
def test_refusals_name_the_cause(server, sent, status, cause):
    response = server.client.post("/predict", **sent)
    assert response.status_code == status
    assert cause in response.json()["error"]


def test_a_client_that_sends_everything_before_reading_gets_its_refusal(server):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with pytest.raises(urllib.error.HTTPError, match="413"):
        opener.open(f"{server.url}/predict", bytes(30 * 2**20))


def test_a_cut_multipart_body_is_refused(server):
    whole = server.client.build_request("POST", "/predict", files=[("file", png(8))] * 2)
    kind = {"content-type": whole.headers["content-type"]}
    response = server.client.post("/predict", content=whole.read()[:-60], headers=kind)
    assert response.status_code == 400


def test_models_health_and_metrics(server):
    get = server.client.get
    models = get("/models").json()
    assert [(m["name"], m["runtime"], m["adapted"]) for m in models] == [
        ("source", "pytorch", False),
        ("adapted", "pytorch", True),
        ("model", "onnx", None),
    ]
    assert models[1]["classes"] == NAMES
    assert get("/health").json() == {"status": "ok"}
    assert "'adapted'" in server.client.post("/models/secret/predict").json()["error"]
    metrics = get("/metrics").text
    assert 'arfnet_zoo_requests_total{route="/models/{name}/predict",status="404"}' in metrics
    assert "secret" not in metrics


@pytest.mark.parametrize("top_k", [None, 2])
def test_the_hugging_face_client(server, paths, stray_folder, top_k):
    client = InferenceClient(model=f"{server.url}/predict", token="hf_private")
    for image in (paths[1], paths[1].read_bytes()):
        answer = client.image_classification(image, top_k=top_k)
        assert (answer[0].label, len(answer)) == ("green", top_k or 3)
    assert client.image_classification(stray_folder / "stray-0.png")[0]["unfamiliar"] is True
    assert "hf_private" not in server.log.read_text()


@pytest.mark.skipif(not shutil.which("curl"), reason="install curl")
def test_curl(server, paths):
    def curl(*arguments):
        command = ["curl", "-sSf", "--noproxy", "*", *arguments, f"{server.url}/predict"]
        return json.loads(subprocess.check_output(command))

    assert curl("--data-binary", f"@{paths[0]}")[0]["label"] == "blue"
    assert best(curl("-F", f"a=@{paths[2]}", "-F", f"b=@{paths[1]}")) == ["red", "green"]


def test_schemathesis_finds_no_fault(server, tmp_path):
    checks = "not_a_server_error,status_code_conformance,content_type_conformance"
    checks += ",response_schema_conformance"
    options = f"--checks {checks} --seed 0 --max-examples 15 --phases examples,coverage,fuzzing"
    program = "from schemathesis.cli import schemathesis; schemathesis()"
    printed = python(
        "-c", program, "run", f"{server.url}/openapi.json", *options.split(), cwd=tmp_path
    )
    assert "Tested: 7" in printed


def test_a_key_guards_the_models_and_sigterm_lets_requests_finish(saved, paths, tmp_path):
    with serving(tmp_path, saved, ARFNET_ZOO_API_KEY="s3cret") as server:
        client, image = server.client, paths[2].read_bytes()
        for headers in ({}, {"Authorization": "Bearer wrong"}):
            assert client.post("/predict", content=image, headers=headers).status_code == 401
            assert client.get("/models?key=s3cret", headers=headers).status_code == 401
            assert client.get("/metrics", headers=headers).status_code == 401

        address = client.base_url.host, client.base_url.port
        with socket.create_connection(address) as connection:
            head = "POST /predict HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer s3cret\r\n"
            head += f"Expect: 100-continue\r\nContent-Length: {len(image)}\r\n\r\n"
            connection.sendall(head.encode())
            assert b"100 Continue" in connection.recv(1024)
            server.process.send_signal(signal.SIGTERM)
            wait_for(lambda: not is_listening(address))
            connection.sendall(image)
            assert b'[{"label":"red"' in connection.makefile("rb").read()
        assert server.process.wait(60) == 0
        assert "s3cret" not in server.log.read_text()


def is_listening(address):
    with socket.socket() as probe:
        return probe.connect_ex(address) == 0


def test_mistakes_in_the_address_are_refused_before_loading(run):
    assert "--no-auth" in run("serve", "missing", "--host", "0.0.0.0", status=1)
    assert "not empty" in run("serve", "missing", "--host", "0.0.0.0", "--api-key", "", status=1)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "in use" in run("serve", "missing", "--port", taken.getsockname()[1], status=1)


def test_the_wheel_holds_the_server_under_one_import_name(tmp_path):
    root = Path(__file__).parents[1]
    python("-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=root)
    shutil.unpack_archive(next(tmp_path.glob("*.whl")), tmp_path / "site", "zip")
    assert [p.name for p in (tmp_path / "site").iterdir() if not p.suffix] == ["arfnet_zoo"]
    program = "import arfnet_zoo.serve.running as m; print(m.__file__)"
    folder = Path(python("-c", program, cwd=tmp_path / "site").strip()).parent
    assert folder == tmp_path / "site/arfnet_zoo/serve"
    assert (folder / "page.html").is_file()
