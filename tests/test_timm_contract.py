"""What timm expects of a model, for every architecture that we register."""

import pytest
import timm
import torch
from timm.optim import param_groups_layer_decay
from torch.utils.flop_counter import FlopCounterMode

from arfnet_zoo.models.catalogue import PARAMETERS

ARCHITECTURES = timm.list_models(module="arfnet")
SIDE = 64


def create(name, **arguments):
    """The real architecture at a small input size, with its attention and fusion switched on."""
    if "vit" in name or "b32" in name:
        arguments |= {"embed_dim": 128, "num_heads": 2}
    if "vit" in name or "clip" in name:
        arguments["img_size"] = SIDE
    model = timm.create_model(name, **arguments)
    for key, parameter in model.named_parameters():
        if key.endswith("_gate"):
            torch.nn.init.constant_(parameter, 0.5)
    return model.eval()


def test_all_five_are_registered():
    assert set(ARCHITECTURES) == set(PARAMETERS)
    assert len(ARCHITECTURES) == 5


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_contract(name):
    model, images = create(name, num_classes=7), torch.randn(2, 3, SIDE, SIDE)
    output = model(images)
    assert output.shape == (2, 7)
    output.sum().backward()
    assert [key for key, p in model.named_parameters() if p.grad is None] == []
    assert model.get_submodule(model.pretrained_cfg["classifier"]) is model.get_classifier()
    assert isinstance(model.get_submodule(model.pretrained_cfg["first_conv"]), torch.nn.Conv2d)
    groups = param_groups_layer_decay(model)
    assert sum(len(group["params"]) for group in groups) == len(list(model.parameters()))

    features = model.forward_features(images)
    assert features.ndim > 2
    assert features.shape[1 if features.ndim == 4 else 2] == model.num_features
    assert model.forward_head(features, pre_logits=True).shape == (2, model.head_hidden_size)

    last, maps = model.forward_intermediates(images)
    assert torch.equal(last, features)
    expected = [(2, f["num_chs"], *[SIDE // f["reduction"]] * 2) for f in model.feature_info]
    assert [tuple(m.shape) for m in maps] == expected

    model.set_grad_checkpointing()
    assert torch.equal(model(images), output)

    model.reset_classifier(0)
    assert model(images).shape == (2, model.head_hidden_size)
    model.reset_classifier(0, "")
    assert model(images).ndim > 2


@pytest.mark.parametrize("name", ARCHITECTURES)
@torch.no_grad()
def test_features_only_with_one_channel_includes_the_fusion(name):
    model, images = create(name, features_only=True, in_chans=1), torch.randn(2, 1, SIDE, SIDE)
    maps = model(images)
    assert [m.shape[1] for m in maps] == model.feature_info.channels()
    model.model.arf[0].attention_gate.zero_()
    assert not torch.equal(model(images)[-1], maps[-1])


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_listed_size(name):
    model = timm.create_model(name, device="meta")
    assert sum(parameter.numel() for parameter in model.parameters()) == PARAMETERS[name]


@pytest.mark.parametrize(
    ("name", "parameters", "multiply_adds"),
    [("arfnet50", 26.52e6, 5.01e9), ("arfnet101", 45.51e6, 8.74e9)],
)
def test_size_is_the_papers(name, parameters, multiply_adds):
    model = timm.create_model(name, device="meta").eval()
    with FlopCounterMode(display=False) as counter:
        model(torch.empty(1, 3, 224, 224, device="meta"))
    assert PARAMETERS[name] == pytest.approx(parameters, rel=0.01)
    assert 0.8 * multiply_adds < counter.get_total_flops() / 2 <= multiply_adds


@torch.no_grad()
def test_open_gates_give_the_papers_fusion():
    block = create("arfnet50").arf[1]
    block.attention_gate.fill_(1)
    block.link_gate.fill_(1)
    features, before = torch.randn(2, 512, 5, 7), torch.randn(2, 256, 5, 7)
    spatial = block.spatial(features) * 35
    assert torch.allclose(spatial.mean((2, 3)), torch.ones(2, 512))
    attended = features + features * block.channel(features.mean((2, 3)))[..., None, None] * spatial
    fused, _ = block(features, before)
    assert torch.allclose(fused, (block.link(before) + attended) / 2, atol=1e-5)


def test_any_input_size_works():
    assert create("arfnet50")(torch.randn(1, 3, 75, 33)).shape == (1, 1000)
