"""The real weights, from the Hub."""

import json

import open_clip
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from toys import logits

from arfnet_zoo import ZooError, class_names, evaluate, load, predict
from arfnet_zoo.data.images import read_images
from arfnet_zoo.data.preprocessing import Preprocessing
from arfnet_zoo.guides.features import image_features, name_cosines, name_embeddings
from arfnet_zoo.guides.registry import DEFAULT_GUIDES, GUIDES
from arfnet_zoo.labelling.neighbours import nearest
from arfnet_zoo.models.catalogue import CHECKPOINTS, source_checkpoints, trunk_config
from arfnet_zoo.models.text import TEMPLATES, embed_clip_text
from arfnet_zoo.system.download import download
from arfnet_zoo.system.runtime import Runtime

FP32 = Runtime(torch.device("cpu"), torch.float32)
pytestmark = pytest.mark.usefixtures("online")


def trunk_file(name):
    config = trunk_config(name)
    return download(config["hf_hub_id"], config["hf_hub_filename"])


@pytest.mark.parametrize(
    ("name", "trunk"),
    [
        ("arfnet50", "resnet50.tv_in1k"),
        ("arfnet_vit_b16", "vit_base_patch16_224.augreg2_in21k_ft_in1k"),
    ],
)
def test_logits_and_preprocessing_are_the_trunks(name, trunk):
    ours = timm.create_model(name, pretrained=True).eval()
    theirs = timm.create_model(trunk, checkpoint_path=trunk_file(name)).eval()
    assert torch.allclose(logits(ours, 224), logits(theirs, 224), atol=1e-4)
    assert timm.data.resolve_model_data_config(ours) == timm.data.resolve_model_data_config(theirs)
    assert class_names(ours)[1] == "goldfish, Carassius auratus"
    assert len(set(class_names(ours))) == 1000


@pytest.mark.parametrize(
    ("name", "theirs"),
    [("arfnet_clip_b32", "ViT-B-32-quickgelu"), ("arfnet_clip_rn50", "RN50-quickgelu")],
)
@torch.no_grad()
def test_clip_matches_open_clip(name, theirs):
    clip = open_clip.create_model(theirs, pretrained=str(trunk_file(name))).eval()
    names, images = ["cat", "fire engine"], torch.randn(2, 3, 224, 224)
    model = load(name, classes=["cat", "fire_engine"])
    embeddings = clip.encode_image(images)
    ours = model.forward_head(model.forward_features(images), pre_logits=True)
    assert torch.allclose(ours, embeddings, atol=1e-4)
    tokenizer = open_clip.get_tokenizer(theirs)
    classifier = open_clip.build_zero_shot_classifier(clip, tokenizer, names, TEMPLATES)
    expected = clip.logit_scale.exp() * torch.nn.functional.normalize(embeddings) @ classifier
    assert torch.allclose(model(images).softmax(1), expected.softmax(1), atol=1e-3)


def test_a_prompt_is_embedded_the_same_whatever_comes_with_it():
    texts = ["a red fox", "a red", "x " * 99, "a red fox", "red", "a red box"]
    others = [f"a red {number}" for number in range(50)]
    together = embed_clip_text("arfnet_clip_b32", texts + others)[: len(texts)]
    alone = torch.cat([embed_clip_text("arfnet_clip_b32", [text]) for text in texts])
    assert torch.allclose(together, alone, atol=1e-5)


@pytest.mark.parametrize(
    "name", ["arfnet50", "arfnet_vit_b16", "arfnet_clip_rn50", "arfnet_clip_b32"]
)
@torch.no_grad()
def test_other_heads_and_inputs_keep_the_trunk(name):
    headless = timm.create_model(name, pretrained=True, num_classes=0).eval()
    grey = timm.create_model(name, pretrained=True, num_classes=5, in_chans=1).eval()
    image = torch.randn(1, 1, 224, 224)
    assert grey(image).shape == (1, 5)
    ours = grey.forward_head(grey.forward_features(image), pre_logits=True)
    assert torch.allclose(ours, headless(image.expand(1, 3, -1, -1)), atol=2e-3)


@pytest.mark.parametrize("arguments", [{}, {"num_classes": 5}, {"features_only": True}])
def test_a_misnamed_trunk_is_refused_not_left_random(tmp_path, arguments):
    state = load_file(trunk_file("arfnet50"))
    state["stem.weight"] = state.pop("conv1.weight")
    save_file(state, tmp_path / "other.safetensors")
    overlay = {"file": str(tmp_path / "other.safetensors")}
    with pytest.raises(ZooError, match=r"conv1\.weight"):
        timm.create_model("arfnet50", pretrained=True, pretrained_cfg_overlay=overlay, **arguments)


@pytest.mark.parametrize("name", source_checkpoints())
def test_source_checkpoints_load_through_timm(name):
    model = timm.create_model(name, pretrained=True)
    assert class_names(model)[:2] == ["back_pack", "bike"]
    state = model.state_dict()
    for key, value in load_file(CHECKPOINTS / name / "changes.safetensors").items():
        assert torch.equal(state[key], value.to(state[key].dtype))
    if name.startswith("arfnet50."):
        for block in model.arf:
            assert block.attention_gate.abs().max() > 1e-3
            assert block.link is None or block.link_gate.abs().max() > 1e-3


def test_source_checkpoints_are_small():
    assert sum(path.stat().st_size for path in CHECKPOINTS.glob("*/*")) < 20e6


def test_a_cards_accuracy_comes_back(data):
    name = "arfnet50.office31_amazon"
    stated = json.loads((CHECKPOINTS / name / "config.json").read_text())["accuracy"]["dslr"]
    assert evaluate(load(name), data / "office31/dslr").accuracy == pytest.approx(stated, abs=0.015)


def test_clip_tells_apart_names_that_differ_after_a_comma():
    model = load("arfnet_clip_b32", classes=["square, red", "square, blue"])
    red, blue = predict(model, [Image.new("RGB", (64, 64), colour) for colour in ("red", "blue")])
    assert (red.label, blue.label) == ("square, red", "square, blue")
    assert min(red.score, blue.score) > 0.8


def test_a_plain_timm_name_loads():
    assert class_names(load("resnet18.a1_in1k"))[1].startswith("goldfish")


def test_classes_must_match_the_outputs_of_a_model_that_is_not_clip():
    with pytest.raises(ZooError, match="1000 outputs but 2"):
        load("arfnet50", classes=["cat", "dog"])


@pytest.mark.parametrize("guide", [GUIDES[name] for name in DEFAULT_GUIDES], ids=DEFAULT_GUIDES)
@torch.no_grad()
def test_guide_features_start_with_the_plain_models(guide, target_folder):
    images = read_images(sorted(target_folder.rglob("*.png"))[::30], Preprocessing())
    weights = {"file": download(guide.hub_id, guide.filename)}
    plain = timm.create_model(guide.model, True, pretrained_cfg_overlay=weights, **guide.arguments)
    pixels = images.preprocessing.centre(images.frames(torch.arange(len(images))))
    expected = plain.eval()(Preprocessing.from_config(plain.pretrained_cfg).normalise(pixels))
    features = image_features(guide, images, FP32)[:, : expected.shape[1]]
    assert (torch.cosine_similarity(features.float(), expected) > 0.9999).all()


def test_the_larger_guides_tell_colours_apart(source_folder):
    images = read_images(sorted(source_folder.rglob("*.png"))[::12], Preprocessing())
    names = ["blue", "green", "red"]
    truth = torch.tensor([names.index(path.parent.name) for path in images.paths])
    embeddings = name_embeddings(GUIDES["siglip"], names, FP32)
    cosines, _ = name_cosines(image_features(GUIDES["siglip"], images, FP32), embeddings)
    assert torch.equal(cosines.argmax(1), truth)
    features = image_features(GUIDES["dinov2-base"], images, FP32).float()
    assert torch.equal(truth[nearest(features, 1)[1][:, 0]], truth)
