"""Training checkpoints, as the usual scripts write them."""

import argparse
import os
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torchvision
from safetensors.torch import load_file, save_file
from torch import nn
from toys import logits, same_weights, tiny, weights

from arfnet_zoo import ZooError, __version__, adapt, class_names, import_model, load, save
from arfnet_zoo.models.metadata import preprocessing_of

NAME = "test_resnet"


@pytest.fixture(scope="module")
def state():
    return timm.create_model(NAME, num_classes=3).state_dict()


def under(prefix, state):
    return {prefix + key: value for key, value in state.items()}


def other(state):
    return {key: value + 1 for key, value in state.items()}


def written(content, folder, name="best.pth"):
    (save_file if name.endswith("safetensors") else torch.save)(content, folder / name)
    return folder / name


LAYOUTS = {
    "bare.pth": lambda state: state,
    "bare.safetensors": dict,
    "parallel.pt": lambda state: under("module._orig_mod.", state),
    "lightning.ckpt": lambda state: {
        "state_dict": under("model._orig_mod.", state) | {"loss_fn.weight": torch.ones(3)},
        "hyper_parameters": {"data": Path("images")},
        "callbacks": {"ModelCheckpoint{'monitor': 'val.acc'}": {"score": torch.tensor(0.9)}},
    },
    "timm.pth.tar": lambda state: {
        "args": argparse.Namespace(lr=0.1),
        "state_dict": other(state),
        "state_dict_ema": under("module.", state),
        "optimizer": {"state": {0: {"momentum_buffer": torch.ones(3)}}},
    },
    "averaged.pth": lambda state: {
        "model": other(state),
        "model_ema": under("module.", state) | {"n_averaged": torch.tensor(9)},
        "best": np.float64(0.9),
        "confusion": np.eye(3),
    },
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_the_weights_are_found(state, tmp_path, caplog, name):
    path = written(LAYOUTS[name](state), tmp_path, name)
    model = import_model(path, architecture=NAME, classes=["a", "b", "c"])
    assert same_weights(model, state)
    assert (class_names(model), model.training) == (["a", "b", "c"], False)
    assert str(preprocessing_of(model)) in caplog.text
    with pytest.raises(ZooError, match="arfnet-zoo import"):
        load(path)


def test_classes_channels_and_size_are_read(tmp_path):
    theirs = timm.create_model("test_vit", num_classes=1, in_chans=1, img_size=32).eval()
    path = written(theirs.state_dict(), tmp_path)
    with pytest.raises(ZooError, match="another shape for 'pos_embed"):
        import_model(path, "test_vit")
    model = load(save(import_model(path, "test_vit", input_size=32), tmp_path / "model"))
    assert torch.equal(model(x := torch.randn(2, 1, 32, 32)), theirs(x))
    assert (class_names(model), preprocessing_of(model).input_size) == (["0", "1"], (1, 32, 32))


@pytest.mark.parametrize(
    "head",
    [
        lambda width: nn.Linear(width, 3),
        lambda width: nn.Sequential(nn.Dropout(), nn.Linear(width, 3)),
        lambda width: nn.utils.parametrizations.weight_norm(nn.Linear(width, 3, bias=False)),
    ],
)
def test_the_way_from_torchvision_and_back(target_folder, tmp_path, head):
    theirs = torchvision.models.shufflenet_v2_x0_5()
    theirs.fc = head(1024)
    theirs.eval()
    model = import_model(
        written(theirs.state_dict(), tmp_path), "shufflenet_v2_x0_5", input_size=32
    )
    assert torch.equal(logits(model), logits(theirs))
    adapt(
        model,
        sorted(target_folder.glob("*/*-[01].png")),
        method="shot",
        keep_source=False,
        epochs=1,
    )
    assert not same_weights(model, theirs)
    theirs.load_state_dict(load_file(save(model, tmp_path / "model") / "model.safetensors"))
    assert torch.equal(logits(theirs), logits(load(tmp_path / "model")))


def test_a_name_in_both_libraries_takes_the_one_that_fits(tmp_path):
    theirs = torchvision.models.efficientnet_b0(num_classes=2)
    model = import_model(written(theirs.state_dict(), tmp_path), "efficientnet_b0")
    assert type(model) is type(theirs)
    assert preprocessing_of(model).interpolation == "bicubic"


def test_your_own_model_can_be_the_architecture(tmp_path):
    def build():
        return nn.Sequential(tiny("resnet18", num_classes=8), nn.GELU(), nn.Linear(8, 2))

    empty, trained = build(), other(build().state_dict())
    before = weights(empty)
    model = import_model(written({"state_dict": under("net.", trained)}, tmp_path), empty)
    assert same_weights(model, trained)
    assert same_weights(empty, before)


def test_a_key_chooses_between_models(state, tmp_path):
    path = written({"state_dict": under("a.", other(state)) | under("b.", state)}, tmp_path)
    with pytest.raises(ZooError, match=r"several models, at 'state_dict\.a', 'state_dict\.b'"):
        import_model(path, NAME)
    assert same_weights(import_model(path, NAME, key="state_dict.b"), state)
    with pytest.raises(ZooError, match="nothing under 'c'"):
        import_model(path, NAME, key="c")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda s: {k: v for k, v in s.items() if k != "bn1.bias"}, "lacks 'bn1.bias'"),
        (lambda s: s | {"extra.weight": torch.ones(1)}, "adds 'extra.weight'"),
        (lambda s: s | {"bn1.bias": torch.ones(1)}, r"shape for 'bn1.bias: \[1\]"),
        (lambda s: under("trunk.", s) | {"head.weight": torch.ones(2, 3)}, "holds 'head.weight'"),
        (lambda s: s | {"fc.bias": torch.full((3,), torch.nan)}, "NaN"),
        (lambda _: {"epoch": 3}, "holds no weights"),
        (lambda _: nn.Linear(1, 1), r"more than weights \(torch.nn.modules.linear.Linear\)"),
    ],
)
def test_what_does_not_fit_is_named(state, tmp_path, spoil, message):
    with pytest.raises(ZooError, match=message):
        import_model(written(spoil(state), tmp_path), NAME)


def test_no_code_in_a_checkpoint_runs(state, tmp_path):
    class Marker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with pytest.raises(ZooError, match="could run code"):
        import_model(written({"state_dict": state, "note": Marker()}, tmp_path), NAME)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "spoil", [lambda b: b[:5000], lambda _: b"", lambda _: b"version https://git-lfs"]
)
def test_a_damaged_file_is_called_so(state, tmp_path, spoil):
    path = written(state, tmp_path)
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(ZooError, match="truncated"):
        import_model(path, NAME)


def test_a_mistyped_architecture_gets_the_nearest(tmp_path):
    with pytest.raises(ZooError, match="did you mean 'resnet18'"):
        import_model(tmp_path / "best.pth", "resnet-18")


def test_the_version(run):
    assert run("--version") == f"arfnet-zoo {__version__}\n"


def test_the_command(state, run, tmp_path):
    command = "import", written(state, tmp_path), "--architecture", NAME, "--classes", "a,b,c"
    printed = run(*command, "-o", "model", "--input-size", 48, "--mean", "0.1,0.2,0.3")
    assert "input_size=(48, 48), mean=[0.1, 0.2, 0.3]" in printed
    assert same_weights(load("model"), state)
    assert tmp_path.name not in Path("model/config.json").read_text()
    assert "--overwrite" in run(*command, "-o", "model", status=1)
    assert "give numbers" in run(*command, "-o", "new", "--std", "wide", status=1)
