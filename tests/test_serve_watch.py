"""Replacing a served model, and what the server says about its models."""

import gc
import hashlib
import shutil
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import torch
from arfnet_zoo.serve.app import create_app
from arfnet_zoo.serve.metrics import Metrics
from arfnet_zoo.serve.served import Served
from arfnet_zoo.serve.watching import Watch
from live_server import in_thread, wait_for
from prometheus_client.parser import text_string_to_metric_families
from safetensors.torch import load_file, save_file

from arfnet_zoo import configure, load, save
from arfnet_zoo.inference.familiarity import set_averages
from arfnet_zoo.serve import listening, runtimes, served, watching


@pytest.fixture(autouse=True)
def _quick_looks(monkeypatch):
    monkeypatch.setattr(watching, "_SECONDS_BETWEEN_LOOKS", 0.05)


@pytest.fixture
def image(source_folder):
    return (source_folder / "red/red-0.png").read_bytes()


def version(model, number):
    """Other weights, whose class names tell which version answered."""
    with torch.no_grad():
        model.get_classifier().bias += 1
    return configure(model, classes=[f"{name}{number}" for name in ("blue", "green", "red")])


@contextmanager
def watched(path, read=load):
    watches = {"m": Watch(path, read)}
    with in_thread(create_app({"m": read(path)}, watches=watches)) as server:
        server.weights = lambda: server.client.get("/models").json()[0]["weights"]
        yield server


def samples(server, name, label):
    families = text_string_to_metric_families(server.client.get("/metrics").text)
    return {s.labels[label]: s.value for f in families for s in f.samples if s.name == name}


def test_swaps_fail_no_request_and_free_the_old_model(model, saved, image):
    loaded, stop = weakref.WeakSet(), threading.Event()

    def read(path):
        loaded.add(new := load(path))
        return new

    def client():
        seen = set()
        while not stop.is_set():
            response = server.client.post("/predict", content=image).raise_for_status()
            seen.add((response.headers["X-Model-Weights"], response.json()[0]["label"]))
        return seen

    with watched(saved, read) as server, ThreadPoolExecutor(4) as pool:
        expected = {server.weights(): "red"}
        clients = [pool.submit(client) for _ in range(4)]
        try:
            for number in range(3):
                save(version(model, number), saved, overwrite=True)
                wait_for(lambda: server.weights() not in expected)
                expected[server.weights()] = f"red{number}"
                assert server.client.get("/ready").status_code == 200
        finally:
            stop.set()
        seen = set().union(*(client.result() for client in clients))
        assert len(seen) >= 3
        assert seen <= set(expected.items())
        assert server.weights() == Served("m", model).info.weights
        assert samples(server, "arfnet_zoo_reloads_total", "result") == {"swapped": 3}
        assert list(samples(server, "arfnet_zoo_model_info", "weights")) == [server.weights()]
        gc.collect()
        assert len(loaded) == 1


def cut_short(folder):
    (folder / "model.safetensors").write_bytes(b"cut short")


def with_nan(folder):
    state = load_file(folder / "model.safetensors")
    state = {k: v * torch.nan if v.is_floating_point() else v.clone() for k, v in state.items()}
    save_file(state, folder / "model.safetensors")


@pytest.mark.parametrize("spoil", [cut_short, with_nan, shutil.rmtree])
def test_a_broken_replacement_leaves_the_old_model_serving(model, saved, image, caplog, spoil):
    with watched(saved) as server:
        old = server.weights()
        spoil(saved)
        wait_for(lambda: f"Still serving m with weights {old}" in caplog.text)
        assert server.client.post("/predict", content=image).json()[0]["label"] == "red"
        assert samples(server, "arfnet_zoo_reloads_total", "result") == {"failed": 1}
        save(version(model, 2), saved, overwrite=True)
        wait_for(lambda: server.weights() != old)
        assert server.client.post("/predict", content=image).json()[0]["label"] == "red2"


def test_a_link_may_be_pointed_at_another_model_or_an_export(saved, exported, tmp_path):
    (tmp_path / "current").symlink_to(saved)
    with watched(tmp_path / "current") as server:
        (tmp_path / "next").symlink_to(exported)
        (tmp_path / "next").replace(tmp_path / "current")
        digest = hashlib.sha256(exported.read_bytes()).hexdigest()
        wait_for(lambda: digest.startswith(server.weights()))


def test_the_command_watches_with_its_classes_and_prefix(run, model, saved, image, monkeypatch):
    assert "saved folder" in run("serve", "arfnet50", "--watch", status=1)
    assert "/zoo" in run("serve", saved, "--root-path", "https://a.example/b", status=1)
    configs = []
    with monkeypatch.context() as patch:
        patch.setattr(listening.Server, "run", lambda server, _: configs.append(server.config))
        run("serve", saved, "--port", 0, "--watch", "--root-path", "zoo/", "--classes", "b,g,r")
    assert configs[0].root_path == "/zoo"
    new = Served("m", version(model, 1)).info.weights
    save(model, saved, overwrite=True)
    with in_thread(configs[0].app) as server:
        wait_for(lambda: server.client.get("/models").json()[0]["weights"] == new)
        assert server.client.post("/predict", content=image).json()[0]["label"] == "r"


def test_metrics_count_classes_and_scores(model, image):
    with in_thread(create_app({"grün": model})) as server:
        response = server.client.post("/predict", files=[("f", image), ("f", b"x"), ("f", image)])
        assert response.headers["X-Model-Name"] == "gr%C3%BCn"
        counts = samples(server, "arfnet_zoo_predictions_total", "class")
        assert counts == {"blue": 0, "green": 0, "red": 2}
        total = samples(server, "arfnet_zoo_score_sum", "model")["grün"]
        assert total == pytest.approx(2 * response.json()[0][0]["score"], abs=0.02)


def test_the_unfamiliar_share_starts_afresh_with_each_model(model, saved, image, stray_folder):
    def flags():
        names = "unfamiliar_total", "recent_images", "unfamiliar_share", "recorded_unfamiliar_share"
        return [samples(server, f"arfnet_zoo_{name}", "model").get("m") for name in names]

    stray = (stray_folder / "stray-0.png").read_bytes()
    with watched(saved) as server:
        server.client.post("/predict", files=[("file", x) for x in (image, stray, stray, stray)])
        assert flags() == [3, 4, 0.75, pytest.approx(0.04, abs=0.02)]
        set_averages(model, None)
        save(model, saved, overwrite=True)
        wait_for(lambda: flags() == [3, None, None, None])
        assert set(server.client.post("/predict", content=stray).json()[0]) == {"label", "score"}


def test_long_and_changing_lists_of_classes_make_few_series(model):
    metrics, info = Metrics(), Served("m", model).info
    for prefix in "ab":
        info.classes = [f"{prefix}{number}" for number in range(1000)]
        metrics.introduce(info)
        for label in info.classes:
            metrics.count("m", label, 0.5)
    found = [sample for family in metrics.registry.collect() for sample in family.samples]
    counts = {s.labels["class"]: s.value for s in found if s.name == "arfnet_zoo_predictions_total"}
    assert counts == dict.fromkeys(info.classes[:100], 1) | {"(other)": 1800}


@pytest.mark.parametrize("faster", ["onnx", "pytorch"])
def test_the_faster_runtime_answers(model, exported, image, monkeypatch, faster):
    def seconds(predictor):
        return (predictor.batch_size == 4) != (faster == "onnx")

    async def ready_made(_):
        return load(exported)

    monkeypatch.setattr(served, "_seconds_an_image", seconds)
    if faster == "pytorch":
        monkeypatch.setattr(runtimes, "exported", ready_made)
    with in_thread(create_app({"m": model}, fastest=True)) as server:
        wait_for(lambda: server.client.get("/ready").is_success, 180)
        (info,) = server.client.get("/models").json()
        answer = server.client.post("/predict", content=image).json()[0]
    assert (info["runtime"], info["weights"]) == (faster, Served("m", model).info.weights)
    assert (answer["label"], answer["unfamiliar"]) == ("red", False)


def test_a_model_that_cannot_be_exported_stays_on_pytorch(model, monkeypatch):
    monkeypatch.setattr(runtimes, "save", lambda *_: None)
    with in_thread(create_app({"m": model}, fastest=True)) as server:
        wait_for(lambda: server.client.get("/ready").is_success, 180)
        assert server.client.get("/models").json()[0]["runtime"] == "pytorch"
