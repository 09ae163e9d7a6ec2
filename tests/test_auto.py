"""The default method as a whole, on toy and on real images."""

import shutil
from itertools import product

import numpy as np
import pytest
import torch
from PIL import Image
from timm.data import create_transform, resolve_model_data_config
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder
from toys import same_weights, weights, write_domain

from arfnet_zoo import ZooError, adapt, class_names, evaluate, image_loader, load, predict, train
from arfnet_zoo.adaptation.auto import learning, method
from arfnet_zoo.inference.evaluating import score
from arfnet_zoo.labelling.heads import Head

SKEWS = [(40, 0, 40), (0, 60, 0), (0, 50, 30), (60, 0, 20), (12, 60, 3), (60, 12, 3)]


@pytest.mark.parametrize(("counts", "shifted"), list(product(SKEWS, (0, 1))))
def test_skewed_folders_do_not_fall_below_the_source(model, tmp_path, counts, shifted):
    folder = write_domain(tmp_path, shifted=shifted, counts=counts)
    before = evaluate(model, folder).accuracy
    assert evaluate(adapt(model, folder, guides=()), folder).accuracy >= before - 0.02


def test_protecting_absent_classes_can_be_turned_off(trained, tmp_path):
    folder = write_domain(tmp_path, shifted=1, counts=(0, 50, 30))
    on, off = (adapt(trained(), folder, guides=(), protect_absent=x) for x in (True, False))
    assert "absent here (1 of 3)" in str(on.adaptation)
    assert not same_weights(on, off)


def test_a_model_that_is_already_right_is_kept(model, source_folder):
    before = weights(model)
    adapt(model, source_folder, guides=())
    assert same_weights(model, before)
    assert "source model was kept" in str(model.adaptation)


def test_a_less_consistent_result_is_dropped(model, target_folder, monkeypatch):
    monkeypatch.setattr(method, "propagate", lambda points, *_: 9 * torch.randn(len(points), 3))
    before = weights(model)
    adapt(model, target_folder, guides=())
    assert same_weights(model, before)
    assert "less consistent" in str(model.adaptation)


def test_a_model_that_fails_to_learn_is_dropped(model, target_folder, monkeypatch):
    monkeypatch.setattr(learning, "teach_head", lambda head, *_: Head(-head.weight, -head.bias))
    assert "could not learn" in str(adapt(model, target_folder, guides=()).adaptation)
    assert model.adaptation.kept_source


def test_identical_images_change_nothing(model):
    assert adapt(model, [torch.zeros(40, 3, 32, 32)], guides=()).adaptation.kept_source


@pytest.mark.parametrize(
    ("fits", "tuned"), [([0.9], False), ([0.5, 0.6], True), ([0.5, 0.4], False)]
)
def test_earlier_layers_are_trained_when_that_fits_kept_out_images_better(
    model, target_folder, monkeypatch, fits, tuned
):
    measured = iter(fits)
    monkeypatch.setattr(learning.Lesson, "fit", lambda *_: next(measured))
    before, accuracy = weights(model), evaluate(model, target_folder).accuracy
    adapt(model, target_folder, guides=())
    assert torch.equal(model.layer4[0].conv1.weight, before["layer4.0.conv1.weight"]) != tuned
    assert evaluate(model, target_folder).accuracy > accuracy


def test_weak_evidence_keeps_the_source_and_says_what_to_do(model, target_folder):
    torch.manual_seed(0)
    # The head now reads a direction in which only the noise varies.
    features = model.forward_head(
        model.forward_features(torch.cat(list(image_loader(target_folder, model)))), True
    ).detach()
    noise = torch.linalg.svd(features - features.mean(0)).Vh[30:33]
    model.fc.load_state_dict({"weight": noise, "bias": -noise @ features.mean(0)})
    before = weights(model)
    summary = str(adapt(model, target_folder, guides=()).adaptation)
    assert same_weights(model, before)
    assert "The model is unreliable on these images" in summary
    assert "arfnet-zoo review" in summary


def test_a_model_with_one_label_for_everything_is_not_believed(model, target_folder):
    model.fc.bias.data[0] += 1000
    assert "the same label" in str(adapt(model, target_folder, guides=()).adaptation)
    assert model.adaptation.kept_source
    assert model.adaptation.evidence["source_agreement"] < 1e-6


def test_copies_and_blank_frames_count_once(trained, target_folder, tmp_path):
    folder, chance = shutil.copytree(target_folder, tmp_path / "video"), np.random.default_rng(0)
    for number, path in enumerate(sorted(folder.glob("*/*"))):
        shutil.copy(path, folder / f"copy-{number}.png")
        Image.new("L", (40, 40), 3 * number).save(folder / f"blank-{number}.png")
        for frame in range(3):
            pixels = np.asarray(Image.open(path)) + chance.normal(0, 1, (40, 40, 3))
            Image.fromarray(pixels.clip(0, 255).astype("uint8")).save(
                folder / f"{number}-{frame}.png"
            )
    clean, video = (adapt(trained(), images, guides=()) for images in (target_folder, folder))
    assert "Blank frames were left out: 72." in video.adaptation.notes
    assert "Copies and near-copies were counted once: 288." in video.adaptation.notes
    right = [evaluate(model, target_folder).accuracy for model in (trained(), clean, video)]
    assert right[0] + 0.05 < right[1] == pytest.approx(right[2], abs=0.02)


def sample(folder, each, classes=None):
    folders = sorted(folder.iterdir())[:classes]
    return {path: part.name for part in folders for path in sorted(part.iterdir())[:each]}


@pytest.mark.usefixtures("online")
@pytest.mark.parametrize("meaningful", [True, False])
def test_guides_on_a_third_of_the_real_classes(data, meaningful):
    truth = sample(data / "office31/dslr", 8, classes=10)
    model = load("arfnet50.office31_amazon")
    names, before = class_names(model), score(model, truth).accuracy
    adapt(model, list(truth), classes=names if meaningful else [f"class_{i}" for i in range(31)])
    assert ("class names was not used" not in str(model.adaptation)) == meaningful
    model.pretrained_cfg["label_names"] = names
    assert score(model, truth).accuracy > before + 0.03


@pytest.mark.usefixtures("online")
def test_the_imagenet_model_on_a_few_kinds_of_object(data):
    kinds = {
        "back_pack": "backpack",
        "keyboard": "computer keyboard",
        "mouse": "mouse",
        "printer": "printer",
    }
    files = [p for kind in kinds for p in sorted((data / "office31/webcam" / kind).iterdir())[:20]]

    def hits(model):
        return sum(p.label.startswith(kinds[p.path.parent.name]) for p in predict(model, files))

    model = load("arfnet50")
    assert hits(model) < hits(adapt(model, files, guides=("dinov2",)))


@pytest.mark.usefixtures("online")
def test_clip_teaches_arfnet(trained, data, target_folder):
    files = list(sample(data / "pacs/photo", 6, classes=3))
    base = {"method": "arfnet", "epochs": 1, "guides": ("clip",)}
    named = base | {"classes": ["dog", "elephant", "giraffe"]}
    usual = adapt(trained(), files, **named)
    assert "CLIP taught" in str(usual.adaptation)
    for change in ({"teacher": "rn50"}, {"teacher_mi_weight": 0}, {"teacher_ce_weight": 0}):
        assert not same_weights(adapt(trained(), files, **named | change), usual), change
    with pytest.raises(ZooError, match="cannot teach"):
        adapt(trained(), files, **base, classes=["class_0", "class_1", "class_2"])


@pytest.mark.usefixtures("online")
def test_guides_see_a_loader_as_they_see_its_folder(trained, target_folder):
    transform = create_transform(**resolve_model_data_config(trained()))
    loader = DataLoader(ImageFolder(target_folder, transform), 16)
    first, second = (adapt(trained(), x, guides=["dinov2"]) for x in (target_folder, loader))
    assert first.adaptation.evidence == pytest.approx(second.adaptation.evidence, abs=0.03)
    assert evaluate(first, target_folder) == evaluate(second, target_folder)


@pytest.mark.usefixtures("online")
def test_part_numbers_as_class_names(data, tmp_path):
    for domain in ("mnist", "usps"):
        for path, name in sample(data / "digits" / domain, 12, classes=4).items():
            (folder := tmp_path / domain / f"PN-47{ord(name[1])}K").mkdir(
                parents=True, exist_ok=True
            )
            shutil.copy(path, folder)
    model = train(load("arfnet50", input_size=64), tmp_path / "mnist", epochs=0, guides=["clip"])
    before = evaluate(model, tmp_path / "usps").accuracy
    adapt(model, tmp_path / "usps", guides=["clip"])
    assert "class names was not used" in str(model.adaptation)
    assert evaluate(model, tmp_path / "usps").accuracy > before + 0.1
