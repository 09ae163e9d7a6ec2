"""Image classifiers from transformers."""

import json
import sys

import pytest
import torch
import transformers as hf
from arfnet_zoo.serve.served import Served
from PIL import Image
from safetensors.torch import load_file, save_file
from toys import CLASSES, SIDE, same_weights, write_domain

from arfnet_zoo import (
    ZooError,
    adapt,
    class_names,
    configure,
    evaluate,
    export,
    image_loader,
    load,
    predict,
    save,
)
from arfnet_zoo.data.processors import from_processor
from arfnet_zoo.labelling.heads import fit_head

LABELS = {"id2label": dict(enumerate(CLASSES)), "label2id": {n: i for i, n in enumerate(CLASSES)}}
SQUARE = {"height": SIDE, "width": SIDE}
VIT = {"image_size": SIDE, "patch_size": 8, "hidden_size": 32, "intermediate_size": 32}
VIT |= {"num_hidden_layers": 4, "num_attention_heads": 2}


def tiny_vit(**settings):
    return hf.ViTForImageClassification(hf.ViTConfig(**VIT | LABELS | settings))


@pytest.fixture(scope="module", params=["resnet", "vit"])
def folder(request, source_folder, tmp_path_factory):
    """A tiny classifier of the source images, as transformers saves it."""
    torch.manual_seed(0)
    if request.param == "vit":
        model, processor = tiny_vit(), hf.ViTImageProcessor(size=SQUARE)
    else:
        config = hf.ResNetConfig(embedding_size=16, hidden_sizes=[32] * 4, depths=[1] * 4, **LABELS)
        model = hf.ResNetForImageClassification(config)
        processor = hf.ConvNextImageProcessor(size={"shortest_edge": SIDE})
    paths, features = sorted(source_folder.glob("*/*")), []
    last = [m for m in model.modules() if isinstance(m, torch.nn.Linear)][-1]
    with torch.no_grad(), last.register_forward_pre_hook(lambda _, x: features.append(x[0])):
        model.eval()(**processor([Image.open(path) for path in paths], return_tensors="pt"))
    head = fit_head(features[0], torch.arange(3).repeat_interleave(24), 3)
    last.load_state_dict(vars(head))
    folder = tmp_path_factory.mktemp(request.param)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def harder(folder, tmp_path_factory):
    """The least shift that misleads the model, whose random weights depend on the release."""
    model = load(folder)
    shifts = (write_domain(tmp_path_factory.mktemp("harder"), shifted=x / 10) for x in range(8, 30))
    return next(images for images in shifts if evaluate(model, images).accuracy < 0.95)


def assert_as_the_pipeline(model, folder, path):
    answers = hf.pipeline("image-classification", str(folder), device="cpu")(Image.open(path))
    ours = dict(predict(model, path)[0].top)
    assert {a["label"]: a["score"] for a in answers} == pytest.approx(ours, abs=0.02)


@pytest.fixture
def image(target_folder):
    return target_folder / "green/green-0.png"


def test_by_folder_or_object_it_gives_its_own_scores(folder, image):
    theirs = hf.AutoModelForImageClassification.from_pretrained(folder)
    for model in (load(folder), theirs):
        expected = theirs(next(iter(image_loader([image], model)))).logits.softmax(1)[0].tolist()
        assert dict(predict(model, image)[0].top) == pytest.approx(
            dict(zip(CLASSES, expected, strict=True)), abs=1e-5
        )
        assert_as_the_pipeline(model, folder, image)


@pytest.mark.parametrize("method", ["auto", "shot"])
def test_it_adapts_and_opens_in_transformers_again(folder, harder, image, tmp_path, method):
    model = adapt(load(folder), harder, method=method, guides=(), report=tmp_path / "report.html")
    if method == "auto":
        assert evaluate(model, harder).accuracy > evaluate(load(folder), harder).accuracy
    assert not same_weights(model, load(folder))
    saved = save(model, tmp_path / "model")
    assert same_weights(hf.AutoModelForImageClassification.from_pretrained(saved), model)
    assert load(saved).adaptation == model.adaptation
    assert_as_the_pipeline(load(saved), saved, image)
    assert not any(str(folder.parent).encode() in file.read_bytes() for file in saved.iterdir())
    with pytest.raises(ZooError, match="the input"):
        save(model, folder, overwrite=True)


def test_new_names_and_preprocessing_are_saved_in_its_format(folder, image, tmp_path):
    model = load(folder, classes=["a", "b", "c"], mean=[0.3] * 3, crop_pct=0.8)
    saved = save(model, tmp_path / "model")
    assert_as_the_pipeline(model, saved, image)
    assert predict(load(saved), image) == predict(model, image)
    assert model.config.id2label[0] == "blue"


def test_it_is_exported_and_served(folder, image, tmp_path):
    model = load(folder)
    exported = load(export(model, tmp_path / "model.onnx").path)
    assert dict(predict(exported, image)[0].top) == pytest.approx(
        dict(predict(model, image)[0].top), abs=1e-3
    )
    served = Served("model", model)
    served.warm_up(1)
    assert served.pictures(served.predictor.preprocessing.read(image), 1)["heatmap"]


def test_from_the_hub(tmp_path, hub):
    tiny_vit().save_pretrained(tmp_path / "vit")
    hf.ViTImageProcessor(size=SQUARE).save_pretrained(tmp_path / "vit")
    hub.add("me/vit", {file.name: file.read_bytes() for file in (tmp_path / "vit").iterdir()})
    code = "from arfnet_zoo import *; print(*class_names(load('hf-hub:me/vit')))"
    assert hub.run(code).split() == list(CLASSES)


@pytest.mark.parametrize(
    "name", ["ViT", "ConvNext", "DeiT", "Bit", "Levit", "PoolFormer", "MobileViT", "EfficientNet"]
)
def test_images_are_prepared_as_by_the_processor(name):
    processor = getattr(hf, f"{name}ImageProcessor")()
    picture = Image.radial_gradient("L").resize((500, 380))
    picture = Image.merge(
        "RGB",
        [
            picture,
            picture.rotate(0, translate=(40, 0), fillcolor=255),
            picture.point(lambda v: v // 2),
        ],
    )
    ours = from_processor(processor)
    theirs = ours.restore(processor(picture, return_tensors="pt")["pixel_values"])
    assert (ours.centre(ours.frame(picture)[None]) - theirs).abs().mean() < 1


def test_a_model_without_a_processor_is_given_one(image):
    model = tiny_vit(id2label={0: "crack"}, label2id={"crack": 0})
    with pytest.raises(ZooError, match="processor="):
        predict(model, image)
    configure(model, processor=hf.ViTImageProcessor(size=SQUARE))
    assert class_names(model) == ["not crack", "crack"]


def test_what_is_no_single_label_classifier_is_refused(tmp_path, monkeypatch):
    hf.ViTImageProcessor(size=SQUARE).save_pretrained(tmp_path)
    tiny_vit(problem_type="multi_label_classification").save_pretrained(tmp_path)
    with pytest.raises(ZooError, match="multi-label"):
        load(tmp_path)
    tiny_vit().save_pretrained(tmp_path)
    state = load_file(tmp_path / "model.safetensors")
    del state["classifier.bias"]
    save_file(state, tmp_path / "model.safetensors", {"format": "pt"})
    with pytest.raises(ZooError, match=r"lacks 'classifier\.bias'"):
        load(tmp_path)
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "gpt2"}))
    with pytest.raises(ZooError, match="as an image classifier"):
        load(tmp_path)
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(ZooError, match="pip install transformers"):
        load(tmp_path)
