"""Guide heads: fitted by `train`, saved with the model, and dropped when it changes."""

import json
import logging

import pytest
import torch
import torch.nn.functional as F
from toys import tiny

from arfnet_zoo import ZooError, adapt, evaluate, load, save, train
from arfnet_zoo.adaptation.auto import observing
from arfnet_zoo.guides import heads, registry
from arfnet_zoo.guides.heads import guide_heads, head_sample
from arfnet_zoo.system.download import DownloadError
from arfnet_zoo.training import api as training


@pytest.fixture
def stand_in_guide(monkeypatch):
    """A guide that sees the mean colour alone, and needs no download."""

    def mean_colour(_guide, images, _runtime, rows=None):
        frames = images.frames(torch.arange(len(images)) if rows is None else rows)
        return F.normalize(frames.float().mean((1, 2)))

    monkeypatch.setattr(registry.Guide, "fetch", lambda _: {})
    for module in (heads, observing):
        monkeypatch.setattr(module, "image_features", mean_colour)


@pytest.fixture
def headed(stand_in_guide, source_folder):
    return train(tiny(), source_folder, epochs=0, guides=["dinov2"])


def test_heads_are_saved_consulted_and_then_dropped(headed, target_folder, tmp_path):
    folder = save(headed, tmp_path / "source")
    assert json.loads((folder / "config.json").read_text())["arfnet_zoo"]["format_version"] == 2
    model = load(folder)
    assert torch.equal(guide_heads(model)["dinov2"].weight, guide_heads(headed)["dinov2"].weight)
    adapt(model, target_folder, guides=["dinov2"])
    assert model.adaptation.evidence["weight of the DINOv2 head"] > 0.5
    assert evaluate(model, target_folder).accuracy > evaluate(headed, target_folder).accuracy
    assert not guide_heads(model)
    assert not (save(model, tmp_path / "adapted") / "guide_heads.safetensors").exists()


def test_heads_stay_with_a_model_that_is_kept_or_only_cast(headed, source_folder):
    assert adapt(headed, source_folder, guides=["dinov2"]).adaptation.kept_source
    assert guide_heads(headed.double())
    assert guide_heads(headed.bfloat16())


@pytest.mark.parametrize(
    "change", [lambda m: m.conv1.weight.data.mul_(1.01), lambda m: m.reset_classifier(3)]
)
def test_heads_are_void_after_a_change_by_hand(headed, tmp_path, change):
    change(headed)
    assert not guide_heads(headed)
    assert not guide_heads(load(save(headed, tmp_path / "changed")))


def test_training_fits_the_default_guides_unless_told_not_to(headed, source_folder, monkeypatch):
    monkeypatch.setattr(training, "DEFAULT_GUIDES", registry.DEFAULT_GUIDES)
    assert list(guide_heads(train(headed, source_folder, epochs=0))) == ["dinov2", "clip"]
    assert not guide_heads(train(headed, source_folder, epochs=0, guides=()))
    with pytest.raises(ZooError, match="cannot use the guide 'dino'"):
        train(headed, source_folder, guides=["dino"])


def test_training_goes_on_without_a_guide_that_cannot_be_had(source_folder, monkeypatch, caplog):
    def offline(*_):
        raise DownloadError("It is not cached.")

    monkeypatch.setattr(registry, "download", offline)
    with caplog.at_level(logging.WARNING):
        model = train(tiny(), source_folder, epochs=0, guides=["dinov2"])
    assert "without a guide head for DINOv2: It is not cached." in caplog.text
    assert not guide_heads(model)
    assert evaluate(model, source_folder).accuracy == 1


def test_the_sample_is_bounded_and_holds_every_class():
    labels = torch.tensor([0] * 5000 + [1] * 3 + [2] * 5000)
    assert labels[head_sample(labels, 3)].bincount().tolist() == [341, 3, 341]
