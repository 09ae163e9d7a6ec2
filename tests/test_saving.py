"""Model folders and the Hub."""

import json
import os

import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from safetensors.torch import save as serialise
from toys import logits, python, same_weights, tiny

from arfnet_zoo import ZooError, adapt, class_names, configure, load, predict, save
from arfnet_zoo.hub import saving
from arfnet_zoo.models.metadata import preprocessing_of


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("name", ["arfnet50", "arfnet_vit_b16", "arfnet_clip_b32", "convnext_atto"])
def test_one_folder_serves_load_timm_and_transformers(trained, target_folder, tmp_path, name):
    from transformers import pipeline

    model = configure(trained(name), mean=(0.4, 0.5, 0.6), std=(0.3, 0.3, 0.2))
    adapt(model, target_folder, method="shot", epochs=1)
    folder = save(model.to(memory_format=torch.channels_last), tmp_path / "model")
    assert set(contents(folder)) == {
        "config.json",
        "model.safetensors",
        "README.md",
        "averages.safetensors",
    }
    assert str(tmp_path.parent).encode() not in b"".join(contents(folder).values())

    loaded = load(folder)
    assert same_weights(loaded, model)
    assert loaded.adaptation == model.adaptation
    assert preprocessing_of(loaded) == preprocessing_of(model)
    through_timm = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
    assert torch.equal(logits(through_timm), logits(loaded))
    image = Image.open(next(target_folder.glob("green/*")))
    answers = pipeline("image-classification", str(folder), device="cpu")(image)
    ours = dict(predict(loaded, image)[0].top)
    assert {a["label"]: a["score"] for a in answers} == pytest.approx(ours, abs=2e-3)


def test_a_fresh_process_loads_it(model, saved):
    code = f"""
import timm, arfnet_zoo
models = arfnet_zoo.load({str(saved)!r}), timm.create_model("local-dir:{saved}", pretrained=True)
print(*(model.fc.bias[0].item() for model in models))"""
    assert [float(x) for x in python("-c", code).split()] == [model.fc.bias[0].item()] * 2


def test_a_head_assigned_by_hand_is_saved(tmp_path):
    model = tiny("resnet18")
    model.fc = torch.nn.Linear(model.num_features, 2)
    loaded = load(save(configure(model, classes=["no", "yes"]), tmp_path / "model"))
    assert class_names(loaded) == ["no", "yes"]
    assert torch.equal(logits(loaded), logits(model))


def test_a_model_that_would_come_back_different_is_not_saved(model, tmp_path):
    model.act1 = torch.nn.GELU()
    with pytest.raises(ZooError, match="at 'act1'"):
        save(model, tmp_path / "model")
    assert os.listdir(tmp_path) == []


def test_overwrite_rules(model, saved, tmp_path):
    with pytest.raises(ZooError, match="--overwrite"):
        save(model, saved)
    (tmp_path / "link").symlink_to(saved)
    for output in (saved, tmp_path / "link", saved / "inside"):
        with pytest.raises(ZooError, match="the input"):
            save(load(saved), output, overwrite=True)
    model.fc.bias.data += 1
    assert same_weights(load(save(model, saved, overwrite=True)), model)
    (saved / "notes.txt").touch()
    with pytest.raises(ZooError, match=r"other files.*notes\.txt"):
        save(model, saved, overwrite=True)


def test_an_interrupted_save_leaves_the_old_model(model, saved, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    before = contents(saved)
    monkeypatch.setattr(saving, "model_card", interrupt)
    model.fc.bias.data += 1
    with pytest.raises(KeyboardInterrupt):
        save(model, saved, overwrite=True)
    assert contents(saved) == before
    assert os.listdir(saved.parent) == [saved.name]


def truncate(folder):
    os.truncate(folder / "model.safetensors", 5000)


def pickle_only(folder):
    torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()


def foreign_keys(folder):
    state = load_file(folder / "model.safetensors")
    save_file({f"netF.{key}": value for key, value in state.items()}, folder / "model.safetensors")


def from_the_future(folder):
    config = json.loads((folder / "config.json").read_text())
    config["arfnet_zoo"]["format_version"] += 1
    (folder / "config.json").write_text(json.dumps(config))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (truncate, "truncated"),
        (pickle_only, "no model.safetensors"),
        (foreign_keys, "do not make a model"),
        (from_the_future, "upgrade"),
    ],
)
def test_a_bad_folder_is_refused(saved, spoil, message):
    spoil(saved)
    with pytest.raises(ZooError, match=message):
        load(saved)


@pytest.mark.parametrize("name", ["arfnet5", "arfnet50.office31_amazn"])
def test_a_mistyped_name_gets_the_nearest(name):
    with pytest.raises(ZooError, match=f"did you mean '{name[:7]}0"):
        load(name)


ATTEMPT = """
import timm
from arfnet_zoo import *
def attempt(action, *args, **kwargs):
    try:
        print(action(*args, **kwargs))
    except ZooError as error:
        print(error)
"""


def test_publishing_and_loading_back(model, saved, hub, stray_folder):
    hub.add("me/open", {"README.md": b"mine"})
    lines = hub.run(f"""{ATTEMPT}
import arfnet_zoo
model = load({str(saved)!r})
attempt(publish, model, "me/toy")
attempt(publish, model, "me/toy")
attempt(publish, model, "me/toy", averages=False, overwrite=True)
attempt(publish, model, "me/open", overwrite=True)
attempt(publish, model, "me/shared", private=False)
attempt(load, "hf-hub:me/nothing")
for back in load("hf-hub:me/toy"), timm.create_model("hf-hub:me/toy", pretrained=True):
    print(back.fc.bias.tolist(), class_names(back))
for name in "toy", "shared":
    print(arfnet_zoo.predict(load("hf-hub:me/" + name), {str(stray_folder)!r})[0].unfamiliar)
""").splitlines()
    assert lines[0] == lines[2] == f"{hub.url}/me/toy"
    assert "--overwrite" in lines[1]
    assert "is public" in lines[3]
    assert "has no me/nothing" in lines[5]
    assert lines[6:] == [f"{model.fc.bias.tolist()} {class_names(model)}"] * 2 + ["None", "True"]
    private = {name: repository["private"] for name, repository in hub.repositories.items()}
    assert private == {"me/open": False, "me/toy": True, "me/shared": False}
    assert hub.repositories["me/open"]["files"] == {"README.md": b"mine"}
    files = hub.repositories["me/toy"]["files"]
    assert set(files) == {"config.json", "model.safetensors", "README.md"}
    assert b"hf-hub:me/toy" in files["README.md"]
    assert str(saved.parent).encode() not in b"".join(files.values())


def test_a_refusal_by_the_hub_keeps_its_cause(saved, hub, target_folder):
    hub.add("me/closed", {"README.md": b"mine"}, private=True)
    hub.refusals = {
        "me/card/commit": (400, "Invalid metadata in README.md"),
        "me/large.git": (403, "Private repository storage limit reached"),
        "me/token": (401, "Invalid credentials in Authorization header"),
        "me/expired": (401, "The token has expired"),
        "me/blocked": (403, "This token cannot read public repositories"),
        "dinov2": (403, "Blocked by your organisation"),
    }
    lines = hub.run(f"""{ATTEMPT}
model = load({str(saved)!r})
attempt(publish, model, "me/card")
attempt(publish, model, "me/large")
for name in "token", "expired", "blocked":
    attempt(load, "hf-hub:me/" + name)
attempt(adapt, model, {str(target_folder)!r}, guides=["dinov2"])
attempt(publish, model, "me/closed", private=False, overwrite=True)
""").splitlines()
    for line, (status, reason) in zip(lines[:-1], hub.refusals.values(), strict=True):
        assert f"{status}, {reason!r}" in line
    assert "is private" in lines[-1]
    assert hub.repositories["me/closed"] == {"private": True, "files": {"README.md": b"mine"}}


def test_arfnet101_downloads_its_trunk_and_then_needs_no_network(hub, saved, target_folder):
    trunk = timm.create_model("resnet101", zero_init_last=False).eval()
    hub.add("timm/resnet101.tv_in1k", {"model.safetensors": serialise(trunk.state_dict())})
    expected = trunk(torch.ones(1, 3, 64, 64))[0, 0].item()
    code = f"""{ATTEMPT}
import torch
print(timm.create_model("arfnet101", pretrained=True).eval()(torch.ones(1, 3, 64, 64))[0, 0].item())
attempt(timm.create_model, "arfnet50", pretrained=True)
attempt(adapt, load({str(saved)!r}), {str(target_folder)!r})
"""
    for offline in ("0", "1"):
        logit, missing, guide = hub.run(code, HF_HUB_OFFLINE=offline).splitlines()
        assert float(logit) == pytest.approx(expected, rel=1e-4)
        assert "timm/resnet50.tv_in1k" in missing
        assert "88 MB" in guide
        assert "guides=()" in guide
