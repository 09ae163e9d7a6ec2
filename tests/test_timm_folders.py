"""timm's repositories as they are."""

import json

import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from toys import logits, tiny

from arfnet_zoo import ZooError, class_names, configure, image_loader, load, predict, save
from arfnet_zoo.models.metadata import own_names, preprocessing_of


def repository(model, folder, **config):
    path = save(model, folder / "model") / "config.json"
    own = json.loads(path.read_text())
    del own["arfnet_zoo"], own["label_names"]
    path.write_text(json.dumps(own | config))
    return path.parent


def test_a_swin_file_with_its_old_buffers(tmp_path):
    sizes = {
        "img_size": 32,
        "window_size": 2,
        "embed_dim": 8,
        "depths": (2, 2),
        "num_heads": (1, 1),
    }
    model = timm.create_model("swin_tiny_patch4_window7_224", **sizes).eval()
    file = repository(model, tmp_path) / "model.safetensors"
    old = {name: buffer for name, buffer in model.named_buffers() if "position_index" in name}
    assert old
    save_file(load_file(file) | old, file)
    assert torch.equal(logits(load(file.parent)), logits(model))


@pytest.mark.parametrize(
    ("config", "names"),
    [
        ({"label_names": {"0": "cat", "2": "dog"}}, ["cat", "1", "dog"]),
        ({"label_names": ["crane", "crane", "dog"]}, ["crane (0)", "crane (1)", "dog"]),
        (
            {
                "label_names": ["n1", "n2", "n3"],
                "label_descriptions": {"n1": "crane", "n2": "crane"},
            },
            ["crane (n1)", "crane (n2)", "n3"],
        ),
    ],
)
def test_names_are_readable_and_distinct(tmp_path, config, names):
    model = load(repository(tiny("resnet18", num_classes=3), tmp_path, **config))
    assert class_names(model) == class_names(load(save(model, tmp_path / "again"))) == names


@pytest.mark.parametrize("count", [11821, 21843])
def test_the_larger_imagenets_have_names(tmp_path, count):
    model = load(repository(tiny("resnet18", num_classes=count), tmp_path))
    assert "tabby, tabby cat" in class_names(model)
    assert len(set(class_names(model))) == count
    assert not own_names(load(save(model, tmp_path / "again")))


def test_only_a_dynamic_vit_changes_its_size(tmp_path):
    with pytest.raises(ZooError, match="img_size"):
        configure(tiny("vit_tiny_patch16_224"), input_size=48)
    model = configure(tiny("vit_tiny_patch16_224", dynamic_img_size=True), input_size=48)
    loaded, image = load(save(model, tmp_path / "model")), Image.new("RGB", (9, 9), "red")
    assert preprocessing_of(loaded).size == (48, 48)
    assert predict(loaded, image) == predict(model, image)
    with pytest.raises(ZooError, match=r"fails on \(3, 50, 50\)"):
        predict(configure(model, input_size=50), image)


def test_a_grey_model_opens_in_transformers(tmp_path):
    from transformers import AutoImageProcessor, AutoModelForImageClassification

    folder = save(model := tiny("resnet18", in_chans=1, num_classes=3), tmp_path / "model")
    image = Image.radial_gradient("L")
    inputs = AutoImageProcessor.from_pretrained(folder)(image)
    theirs = AutoModelForImageClassification.from_pretrained(folder)(**inputs).logits
    assert torch.allclose(theirs, model(next(iter(image_loader([image], model)))), atol=1e-3)
