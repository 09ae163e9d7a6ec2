"""Two gloo processes on loopback against one."""

import os
import shutil
from pathlib import Path

import pytest
import torch
from toys import python

from arfnet_zoo import evaluate, load, predict, save

ENVIRONMENT = os.environ | {"ARFNET_ZOO_DEVICE": "cpu"}
TORCHRUN = "-m torch.distributed.run --nproc-per-node 2 --rdzv-backend c10d"
TORCHRUN += " --rdzv-endpoint 127.0.0.1:0 --local-addr 127.0.0.1"


def torchrun(*arguments):
    return python(*TORCHRUN.split(), *arguments, env=ENVIRONMENT, timeout=600)


def test_every_method_has_the_gradients_of_one_process(model, target_folder, tmp_path):
    for name, parameter in model.named_parameters():
        if name.endswith("_gate"):  # At zero they would hide the attention modules' gradients.
            parameter.data.fill_(0.02)
    script = Path(__file__).with_name("one_step.py"), save(model, tmp_path / "m"), target_folder
    python(*script, tmp_path / "one.pt", env=ENVIRONMENT)
    torchrun(*script, tmp_path / "two.pt")
    one, two = torch.load(tmp_path / "one.pt"), torch.load(tmp_path / "two.pt")
    errors = {name: float((one[name] - two[name]).norm() / one[name].norm()) for name in one}
    assert errors == pytest.approx(dict.fromkeys(one, 0), abs=1e-3)


def test_the_commands(run, saved, source_folder, target_folder):
    images = Path(shutil.copytree(target_folder, "images"))
    (images / "red/red-0.png").write_bytes(b"damaged")
    zoo = "-m", "arfnet_zoo"

    printed = torchrun(
        *zoo, "train", saved, source_folder, "-o", "source", "--epochs", 1, "--guides", "none"
    )
    assert printed == "Saved a model of 3 classes in source: 'blue', 'green', 'red'\n"
    assert evaluate(load("source"), source_folder).accuracy == 1

    printed = torchrun(*zoo, "adapt", saved, images, "-o", "out", "--method", "arfnet")
    assert printed.count("on 71 images (1 more were unreadable") == 1
    assert evaluate(load("out"), images).accuracy > evaluate(load(saved), images).accuracy
    assert "label changed" in Path("out.report.html").read_text()

    for name, folder in (("source", source_folder), ("out", images)):
        assert predict(load(name), folder).drift.unfamiliar_share < 0.1

    assert torchrun(*zoo, "predict", "out", images, "-o", "two.csv") == ""
    together, alone = Path("two.csv").read_text(), run("predict", "out", images)
    assert [row.rpartition(",")[0] for row in together.splitlines()] == [
        row.rpartition(",")[0] for row in alone.splitlines()
    ]
    assert not list(Path().glob(".*"))
