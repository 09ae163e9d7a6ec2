import copy
import os
import signal
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings
from stand_in_hub import StandInHub
from toys import CLASSES, tiny, write_domain, write_strays

from arfnet_zoo import export, save, train, tune_process
from arfnet_zoo.cli import main
from arfnet_zoo.models.catalogue import TRUNKS
from arfnet_zoo.system.download import DownloadError, download
from arfnet_zoo.training import api as training

settings.register_profile(
    "quick",
    max_examples=30,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
settings.load_profile("quick")

# The tests run side by side, and tiny models round the same way everywhere on one thread.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)
os.environ["NVIDIA_TF32_OVERRIDE"] = "0"  # Or a GPU's fp32 convolutions keep only 10 bits.
tune_process()
# Choosing a runtime takes seconds for each model that is served, so only its own test does.
os.environ["ARFNET_ZOO_RUNTIME"] = "pytorch"
# A background job ignores Ctrl-C, and so would the commands that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)
# Guide heads take real guides and seconds, so only the tests that name their guides fit them.
training.DEFAULT_GUIDES = ()


def pytest_collection_modifyitems(items):
    """The demo is by far the longest test, so it starts first and the rest run beside it."""
    items.sort(key=lambda item: item.name != "test_the_demo_gains_with_and_without_labels")


@pytest.fixture(scope="session")
def data():
    if not os.environ.get("ARFNET_ZOO_DATA"):
        pytest.skip("set ARFNET_ZOO_DATA to a folder of the benchmark images")
    return Path(os.environ["ARFNET_ZOO_DATA"])


@pytest.fixture(scope="session")
def online():
    """For tests of the real pretrained weights."""
    try:
        download(TRUNKS["arfnet50.tv_in1k"]["hf_hub_id"], "model.safetensors")
    except DownloadError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def source_folder(tmp_path_factory):
    return write_domain(tmp_path_factory.mktemp("source"), shifted=False)


@pytest.fixture(scope="session")
def target_folder(tmp_path_factory):
    return write_domain(tmp_path_factory.mktemp("target"), shifted=True)


@pytest.fixture(scope="session")
def stray_folder(tmp_path_factory):
    return write_strays(tmp_path_factory.mktemp("strays"))


@pytest.fixture(scope="session")
def trained(source_folder):
    """A fresh copy of a tiny source model of any architecture, trained once."""
    models = {}

    def get(name="arfnet50"):
        if name not in models:
            models[name] = train(tiny(name), source_folder, epochs=0)
            assert models[name].pretrained_cfg["label_names"] == sorted(CLASSES)
        return copy.deepcopy(models[name])

    return get


@pytest.fixture
def model(trained):
    return trained()


@pytest.fixture
def saved(model, tmp_path):
    return save(model, tmp_path / "source-model")


@pytest.fixture(scope="session")
def exported(trained, tmp_path_factory):
    return export(trained(), tmp_path_factory.mktemp("exported") / "model.onnx").path


@pytest.fixture
def hub(tmp_path):
    with StandInHub(tmp_path / "hub-home") as server:
        yield server


@pytest.fixture
def run(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)

    def invoke(*arguments, status=0):
        with pytest.raises(SystemExit) as ended:
            main([str(argument) for argument in arguments])
        captured = capsys.readouterr()
        assert ended.value.code == status, captured.err
        return captured.err if status else captured.out

    return invoke
