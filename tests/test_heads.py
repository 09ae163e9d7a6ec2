"""Heads and wrappers as people build them, and timm's unusual families."""

import json
from functools import partial

import pytest
import timm
import torch
import torch.nn.functional as F
import torchvision
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file
from torch import nn
from torch.nn.utils import parametrizations
from toys import CLASSES, SIDE, logits, same_weights, tiny, weights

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
from arfnet_zoo.engine.network import Network
from arfnet_zoo.hub import recipes
from arfnet_zoo.labelling.heads import Head
from arfnet_zoo.models.classifier import Classifier
from arfnet_zoo.models.metadata import preprocessing_of
from arfnet_zoo.system.runtime import Runtime

pytestmark = pytest.mark.filterwarnings("ignore:.*weight_norm.*:FutureWarning")
FP32 = Runtime(torch.device("cpu"), torch.float32)


def passing_on(width):
    layer = nn.Linear(width, width)
    layer.load_state_dict({"weight": torch.eye(width), "bias": torch.zeros(width)})
    return layer


class Bottleneck(nn.Module):
    """As in SHOT, with a layer that is never run."""

    def __init__(self, width):
        super().__init__()
        self.bn, self.relu, self.bottleneck = nn.BatchNorm1d(width), nn.ReLU(), passing_on(width)

    def forward(self, x):
        return self.bn(self.bottleneck(x))


class Own(nn.Module):
    def __init__(self, trunk):
        super().__init__()
        self.head, self.trunk = trunk.fc, trunk
        trunk.reset_classifier(0)

    def forward(self, x):
        return F.softmax(self.head(F.relu(self.trunk(x))), dim=-1)


def with_head(build, model):
    model.fc = build(model.fc)
    return model


# None of them changes what the trained model computes.
KINDS = {
    name: partial(with_head, build)
    for name, build in {
        "dropout": lambda fc: nn.Sequential(nn.Dropout(0.3), fc),
        "mlp": lambda fc: nn.Sequential(passing_on(64), nn.ReLU(), nn.Dropout(), fc),
        "shot": lambda fc: nn.Sequential(Bottleneck(64), nn.utils.weight_norm(fc)),
        "weight_norm": nn.utils.weight_norm,
        "parametrized": parametrizations.weight_norm,
        "softmax": lambda fc: nn.Sequential(fc, nn.Softmax(1)),
        "log_softmax": lambda fc: nn.Sequential(fc, nn.LogSoftmax(1)),
    }.items()
} | {"own_class": Own}


def scores(model, images):
    answers = [dict(answer.top) for answer in predict(model, images)]
    return torch.tensor([[answer[name] for name in class_names(model)] for answer in answers])


def network(model):
    return Network(model, preprocessing_of(model), FP32)


@pytest.fixture(autouse=True)
def exact(monkeypatch):
    monkeypatch.setenv("ARFNET_ZOO_PRECISION", "fp32")


@pytest.fixture(scope="module")
def few(target_folder):
    return sorted(target_folder.glob("*/*-[01].png"))


@pytest.mark.parametrize("kind", KINDS)
def test_it_predicts_adapts_and_reloads_as_a_plain_head(
    trained, target_folder, few, tmp_path, kind
):
    plain, model = trained("resnet18"), KINDS[kind](trained("resnet18")).eval()
    for images in (few, target_folder):  # The model itself, and its fast copy.
        assert torch.allclose(scores(model, images), scores(plain, images), atol=1e-3)
    before = evaluate(model, target_folder).accuracy
    adapt(model, target_folder, guides=())
    assert evaluate(model, target_folder).accuracy > before
    assert torch.allclose(
        scores(model, few), scores(adapt(plain, target_folder, guides=()), few), atol=0.02
    )

    folder = save(model, tmp_path / "model")
    loaded = load(folder)
    assert torch.equal(logits(loaded), logits(model))
    assert (class_names(loaded), preprocessing_of(loaded)) == (
        sorted(CLASSES),
        preprocessing_of(plain),
    )
    assert loaded.adaptation == model.adaptation
    assert same_weights(load(save(loaded, tmp_path / "again")), model)
    theirs = KINDS[kind](trained("resnet18")).eval()
    theirs.load_state_dict(load_file(folder / "model.safetensors"))
    assert torch.equal(logits(theirs), logits(model))
    with pytest.raises(RuntimeError):  # timm must not take the trunk for the whole.
        timm.create_model(f"local-dir:{folder}", pretrained=True)


@pytest.mark.parametrize("kind", ["shot", "parametrized", "own_class"])
def test_gradient_methods_train_it(trained, target_folder, kind):
    model = KINDS[kind](trained("resnet18"))
    before = weights(model)
    assert not same_weights(
        adapt(model, target_folder, method="cin", keep_source=False, epochs=1), before
    )


def single_logit(model, ending):
    """Red against green."""
    fc, model.fc = model.fc, nn.Linear(model.fc.in_features, 1)
    model.fc.load_state_dict({key: value[2:] - value[1:2] for key, value in weights(fc).items()})
    if ending:
        model.fc = nn.Sequential(model.fc, ending)
    return configure(model, classes=["green", "red"])


@pytest.mark.parametrize("ending", [None, nn.Sigmoid(), nn.Flatten(0)])
def test_a_single_logit_is_two_classes(trained, target_folder, tmp_path, ending):
    model = single_logit(trained("resnet18"), ending)
    images = sorted(target_folder.glob("[gr]*/*"))
    own = model(next(iter(image_loader(images, model)))).detach().flatten()
    own = own if isinstance(ending, nn.Sigmoid) else own.sigmoid()
    assert torch.allclose(scores(model, images)[:, 1], own, atol=1e-3)

    def right(model):
        return sum(answer.label == answer.path.parent.name for answer in predict(model, images))

    before = right(model)
    loaded = load(save(adapt(model, images, guides=()), tmp_path / "model"))
    assert right(loaded) == right(model) > before
    assert json.loads((tmp_path / "model/config.json").read_text())["label_names"] == ["red"]


def test_an_export_gives_logits_whatever_the_ending(trained, few, tmp_path):
    model = single_logit(trained("resnet18"), nn.Sigmoid())
    nn.utils.weight_norm(model.fc[0])
    exported = load(export(model, tmp_path / "model.onnx").path)
    assert torch.allclose(scores(exported, few), scores(model, few), atol=1e-3)


@given(st.floats(-30, 30), st.booleans())
def test_the_sigmoid_is_the_second_probability(logit, squashed):
    layer = nn.Linear(1, 1)
    layer.load_state_dict({"weight": torch.ones(1, 1), "bias": torch.zeros(1)})
    model, x = nn.Sequential(layer, *[nn.Sigmoid()] * squashed), torch.tensor([[logit]])
    assert Classifier(model)(x).softmax(1)[0, 1].item() == pytest.approx(
        x.sigmoid().item(), abs=1e-6
    )


def test_logits_that_happen_to_sum_to_one_stay_logits():
    layer = nn.Linear(2, 2, bias=False)
    layer.weight.data = torch.eye(2)
    assert Classifier(layer)(torch.tensor([[0.25, 0.75]])).tolist() == [[0.25, 0.75]]


@pytest.mark.parametrize("kind", ["weight_norm", "parametrized"])
def test_a_normalised_head_holds_any_weight(trained, kind):
    working = network(KINDS[kind](trained("resnet18")))
    head = Head(torch.randn(3, 64) * torch.tensor([[0.0], [1], [9]]), torch.randn(3))
    working.set_head(head)
    assert torch.allclose(working.head.weight, head.weight, atol=1e-5)


def test_heads_of_different_widths_are_refitted_as_one():
    model = timm.create_model("crossvit_tiny_240", num_classes=3, img_size=72).eval()
    working = network(model)
    head = Head(torch.randn(3, 96 + 192), torch.randn(3))
    working.set_head(head)
    features = working.model.forward_head(
        working.model.forward_features(x := torch.randn(1, 3, 72, 72)), True
    )
    assert torch.allclose(working.model(x), head(features), atol=1e-3)


@pytest.mark.parametrize(
    "name", ["crossvit_tiny_240", "levit_128s", "test_nfnet", "swiftformer_xs", "repvit_m0_9"]
)
def test_a_handful_of_timm_families(name, few, tmp_path):
    side = 72 if name.startswith("crossvit") else 64  # Whole patches of 12.
    sized = {"img_size": side} if name.startswith(("crossvit", "levit", "swift")) else {}
    model = configure(timm.create_model(name, num_classes=3, **sized).eval(), input_size=side)
    before = weights(model)
    assert not same_weights(adapt(model, few, method="shot", keep_source=False, epochs=1), before)
    assert torch.equal(scores(load(save(model, tmp_path / "model")), few), scores(model, few))


def test_a_torchvision_model_is_saved_with_its_changes(few, tmp_path):
    model = torchvision.models.shufflenet_v2_x0_5()
    model.conv1[0] = nn.Conv2d(1, 24, 3, bias=False)
    model.fc = nn.Sequential(nn.Dropout(), nn.Linear(1024, 3))
    adapt(
        configure(model, classes=sorted(CLASSES), input_size=SIDE),
        few,
        method="shot",
        keep_source=False,
        epochs=1,
    )
    loaded = load(save(model, tmp_path / "model"))
    assert type(loaded) is type(model)
    assert preprocessing_of(loaded).input_size == (1, SIDE, SIDE)
    assert torch.equal(scores(loaded, few), scores(model, few))


class Doubled(nn.Module):
    def forward(self, x):
        return 2 * x


class Pair(nn.Module):
    def forward(self, x):
        return x, x


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda fc: nn.Sequential(fc, Doubled()), "does not end in a linear classifier"),
        (lambda fc: nn.Sequential(fc, nn.Sigmoid()), "multi-label"),
        (lambda fc: nn.Sequential(fc, Pair()), "returns a tuple"),
        (parametrizations.spectral_norm, "cannot be refitted"),
    ],
)
def test_what_cannot_be_adapted_is_refused(trained, few, build, message):
    with pytest.raises(ZooError, match=message):
        adapt(with_head(build, trained("resnet18")), few, guides=())


def test_what_only_its_own_code_builds_is_not_saved(tmp_path):
    model = with_head(lambda fc: nn.Sequential(Doubled(), fc), tiny("resnet18"))
    with pytest.raises(ZooError, match=r"at 'fc\.0'.*state_dict"):
        save(model, tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_a_saved_recipe_can_name_only_known_layers(trained, tmp_path):
    config = save(KINDS["dropout"](trained("resnet18")), tmp_path / "model") / "config.json"
    config.write_text(config.read_text().replace('"Dropout"', '"DataParallel"'))
    with pytest.raises(ZooError, match="do not make a model"):
        load(config.parent)


@pytest.mark.parametrize(
    "layer",
    [
        nn.BatchNorm1d(4, affine=False, momentum=None),
        nn.LayerNorm(4, elementwise_affine=False),
        nn.LayerNorm(4, bias=False),
        nn.GroupNorm(2, 4),
        nn.Conv2d(2, 4, (1, 3), padding="same", bias=False),
        nn.GELU("tanh"),
        nn.PReLU(4),
        nn.MaxPool2d(3, 2, ceil_mode=True),
    ],
    ids=str,
)
def test_a_layer_comes_back_from_its_recipe(layer):
    rebuilt = recipes.build(json.loads(json.dumps(recipes.describe(layer, None, {}))))
    assert repr(rebuilt) == repr(layer)
    assert rebuilt.state_dict().keys() == layer.state_dict().keys()
