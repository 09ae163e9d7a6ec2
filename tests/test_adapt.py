"""The promises that `adapt` makes whatever the method."""

import dataclasses
import shutil

import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset
from toys import SHIFT, logits, same_weights, tiny, weights, write_domain

from arfnet_zoo import (
    ZooError,
    adapt,
    class_names,
    configure,
    evaluate,
    image_loader,
    predict,
    train,
)
from arfnet_zoo.adaptation.api import METHODS, method_settings
from arfnet_zoo.engine.network import Network

QUICK = {"guides": (), "epochs": 1}
every_method = pytest.mark.parametrize("method", METHODS)


@pytest.fixture
def tensors(model, target_folder):
    return torch.cat(list(image_loader(target_folder, model)))


@every_method
@pytest.mark.parametrize("name", SHIFT)
def test_every_method_improves_every_kind_of_model(trained, tmp_path, name, method):
    model = trained(name)
    target_folder = write_domain(tmp_path, shifted=SHIFT[name])
    before, kind, keys = evaluate(model, target_folder).accuracy, type(model), set(weights(model))
    # These trunks are random, so they need higher rates than pretrained ones.
    rate = 0.2 if "clip" in name else 1.0
    options = {} if method == "auto" else {"epochs": 6, "batch_size": 24, "trunk_lr_scale": rate}
    assert adapt(model, target_folder, method=method, guides=(), **options) is model
    assert evaluate(model, target_folder).accuracy > before + 0.05
    assert (type(model), set(weights(model))) == (kind, keys)
    assert not any(module.training for module in model.modules())
    left_out = "Self-distillation was left out" in str(model.adaptation)
    assert left_out == (method == "arfnet" and not name.startswith("arfnet"))


@every_method
def test_labels_in_batches_are_never_read(trained, tensors, method):
    labels = torch.arange(len(tensors)) % 3
    loaders = [
        tensors.split(16),
        DataLoader(TensorDataset(tensors, labels), batch_size=7, shuffle=True),
        ({"label": labels[:1], "pixel_values": batch} for batch in tensors.split(71)),
    ]
    first, *others = (adapt(trained(), loader, method=method, **QUICK) for loader in loaders)
    assert not same_weights(first, trained())
    assert all(same_weights(first, other) for other in others)


@every_method
def test_folder_names_are_never_read(trained, target_folder, tmp_path, method):
    for number, path in enumerate(target_folder.glob("*/*")):
        shutil.copy(path, tmp_path / f"{number * 37 % 101}.png")
    nested, flat = (adapt(trained(), f, method=method, **QUICK) for f in (target_folder, tmp_path))
    assert same_weights(nested, flat)


@every_method
@pytest.mark.parametrize("name", ["arfnet50", "arfnet_vit_b16"])
def test_zero_epochs_change_nothing(target_folder, name, method):
    model = tiny(name, num_classes=3, drop_rate=0.5, drop_path_rate=0.5)
    before = logits(model)
    adapt(model.train(), target_folder, method=method, epochs=0)
    assert torch.equal(logits(model), before)
    assert model.adaptation.kept_source


@every_method
@pytest.mark.parametrize("count", [1, 2, 3, 17, 65])
def test_any_number_of_images_works_or_is_refused(model, tensors, method, count):
    if count == 1 and method != "auto":
        with pytest.raises(ZooError, match="at least two images"):
            adapt(model, [tensors[:1]], method=method, **QUICK)
    else:
        adapt(
            model,
            tensors[:count].split(64),
            method=method,
            freeze=0,
            batch_size=2 if count < 4 else 64,
            **QUICK,
        )
        assert model.adaptation.images == count
        assert logits(model).isfinite().all()


@every_method
@pytest.mark.parametrize("failure", [KeyboardInterrupt, MemoryError])
def test_a_failure_leaves_the_model_as_it_was(model, target_folder, monkeypatch, method, failure):
    def fail(*_):
        raise failure

    monkeypatch.setattr(Network, "changes", fail)
    before = weights(model.train())
    with pytest.raises(failure):
        adapt(model, target_folder, method=method, classes=["x", "y", "z"], **QUICK)
    assert same_weights(model, before)
    assert model.training
    assert model.adaptation is None
    assert class_names(model) == ["blue", "green", "red"]


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_the_callers_dtype_flags_and_random_state_survive(model, target_folder, dtype):
    model.to(dtype).conv1.requires_grad_(False)
    state = torch.get_rng_state()
    with torch.inference_mode():
        adapt(model, target_folder, method="shot", epochs=1)
    assert {parameter.dtype for parameter in model.parameters()} == {dtype}
    assert [name for name, p in model.named_parameters() if not p.requires_grad] == ["conv1.weight"]
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda x: (x.sigmoid() * 255).byte(), "0 to 255"),
        (lambda x: x.sigmoid() * 255, "0 to 255"),
        (lambda x: x.permute(0, 2, 3, 1), "channels are last"),
        (lambda x: x / 0, "NaN"),
        (lambda x: {"label": x[:, 0, 0, 0]}, "no image tensor"),
    ],
)
def test_unprepared_batches_are_refused(model, tensors, spoil, message):
    with pytest.raises(ZooError, match=message):
        adapt(model, [spoil(tensors)], **QUICK)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epoch": 3}, "no option 'epoch'"),
        ({"method": "shot", "kd_weight": 1}, "no option 'kd_weight'"),
        ({"method": "tent"}, "no method 'tent'"),
        ({"method": "shot", "guides": ["clip"]}, "cannot use the guide"),
        ({"preset": "paper"}, "no preset"),
        ({"epochs": -1}, "zero or more"),
        ({"epochs": "many"}, "type int"),
        ({"freeze": 4}, "from 0 to 3"),
        ({"classes": ["a", "b"]}, "3 outputs but 2"),
    ],
)
def test_bad_options_are_refused_before_any_image_is_read(model, options, message):
    with pytest.raises(ZooError, match=message):
        adapt(model, "no such folder", **options)


def test_a_loader_that_differs_from_the_model_is_pointed_out(model):
    summary = str(adapt(model, [torch.rand(4, 3, 48, 48)], **QUICK).adaptation)
    assert "images are (48, 48), but the model states (32, 32)" in summary
    assert "run from 0 to 1" in summary


def test_a_wrapped_model_keeps_its_preprocessing(trained, target_folder):
    wrapped = adapt(torch.nn.Sequential(trained()), target_folder, **QUICK)
    assert same_weights(wrapped[0], adapt(trained(), target_folder, **QUICK))


CHANGED = {
    "shot": {
        "seed": 1, "epochs": 3, "batch_size": 16, "optimizer": "sgd", "lr": 0.01, "freeze": 1,
        "trunk_lr_scale": 0.5, "weight_decay": 1.0, "max_gradient_norm": 1e-4, "im_weight": 0,
        "ce_weight": 0, "relabel": True, "centroid_momentum": 5.0, "preset": "paper",
    },
    "arfnet": {"kd_weight": 0, "gac_weight": 0, "temperature": 1, "contrast_by_class": False},
    "cin": {"cmc_weight": 0, "ac_weight": 0, "triplet_weight": 0},
}  # fmt: skip
TESTED_ELSEWHERE = {
    "keep_source",
    "refine_labels",
    "teacher",
    "teacher_mi_weight",
    "teacher_ce_weight",
    "pretrained_examiner",
}


@pytest.mark.parametrize("method", CHANGED)
def test_every_option_has_an_effect(trained, method):
    settings = {field.name for field in dataclasses.fields(METHODS[method])}
    assert settings <= {*CHANGED["shot"], *CHANGED[method], *TESTED_ELSEWHERE}
    # Noise has no clusters, so its pseudo-labels are sensitive to everything.
    noise = torch.randn(48, 3, 1, 1, generator=torch.Generator().manual_seed(0)).expand(
        -1, -1, 32, 32
    )
    base = {"method": method, "epochs": 2, "lr": 0.03, "batch_size": 12, "keep_source": False}
    usual = adapt(trained(), [noise], **base)
    for name, value in CHANGED[method].items():
        assert not same_weights(adapt(trained(), [noise], **base | {name: value}), usual), name


def test_the_paper_preset_has_the_published_settings():
    settings, _ = method_settings("arfnet", None, preset="paper")
    assert (settings.epochs, settings.optimizer, settings.lr, settings.freeze) == (
        100,
        "sgd",
        3e-2,
        0,
    )
    assert (settings.ce_weight, settings.kd_weight, settings.gac_weight) == (1, 1, 0.5)
    assert not settings.contrast_by_class


@pytest.mark.parametrize(("side", "is_whole"), [(112, True), (113, False)])
def test_published_methods_train_the_whole_network_on_small_images(
    model, target_folder, side, is_whole
):
    stem = configure(model, input_size=side).conv1.weight.clone()
    adapt(model, target_folder, method="shot", epochs=1, keep_source=False)
    assert torch.equal(model.conv1.weight, stem) != is_whole


@pytest.mark.parametrize(("freeze", "weight"), [(0, 0.5), (3, 0)])
def test_arfnet_contrasts_only_when_views_are_fresh(trained, target_folder, freeze, weight):
    options = {"method": "arfnet", "epochs": 1, "freeze": freeze, "keep_source": False}
    usual = adapt(trained(), target_folder, **options)
    assert same_weights(usual, adapt(trained(), target_folder, gac_weight=weight, **options))
    other = adapt(trained(), target_folder, gac_weight=0.5 - weight, **options)
    assert not same_weights(usual, other)
    assert ("contrast was left out" in str(usual.adaptation)) == (not weight)


def test_published_methods_leave_frozen_stages_and_classifier_alone(model, target_folder):
    before = weights(model)
    adapt(model, target_folder, method="arfnet", freeze=2, epochs=1)
    changed = {key for key, value in weights(model).items() if not torch.equal(value, before[key])}
    parts = {".".join(key.split(".")[: 1 + key.startswith("arf")]) for key in changed}
    assert parts == {"layer3", "layer4", "arf.2", "arf.3"}


def test_a_check_is_measured_and_never_learned_from(trained, target_folder):
    checked = adapt(trained(), target_folder, guides=(), check=target_folder)
    assert same_weights(checked, adapt(trained(), target_folder, guides=()))
    assert checked.adaptation.check == {
        "images": 72,
        "before": evaluate(trained(), target_folder).accuracy,
        "after": evaluate(checked, target_folder).accuracy,
        "helped": (compared := evaluate(checked, target_folder, against=trained())).helped,
        "harmed": compared.harmed,
        "left_out": 0,
        "verdict": "better",
    }
    assert "72 labelled check images" in str(checked.adaptation)


def test_the_record_describes_the_returned_model(trained, target_folder):
    model = adapt(trained(), target_folder, guides=())
    old, new = ([p.label for p in predict(m, target_folder)] for m in (trained(), model))
    assert model.adaptation.changed == sum(a != b for a, b in zip(old, new, strict=True))
    assert model.adaptation.class_shares == {name: new.count(name) / 72 for name in set(new)}
    assert "Accuracy was not measured" in str(model.adaptation)


@pytest.mark.parametrize(
    "name", ["deit_tiny_distilled_patch16_224", "mobilenetv3_small_050", "dla34"]
)
def test_unusual_heads_and_layouts(source_folder, target_folder, name):
    model = train(tiny(name), source_folder, epochs=1, freeze=0)
    assert evaluate(model, source_folder).accuracy > 0.6
    before = weights(model)
    adapt(model, target_folder, method="shot", epochs=1, keep_source=False)
    assert not same_weights(model, before)


@pytest.mark.parametrize("method", ["shot", "arfnet", "cin"])
@pytest.mark.parametrize("name", ["arfnet50", "resnet18"])
def test_setting_a_method_up_costs_nothing(trained, source_folder, name, method):
    model = adapt(trained(name), source_folder, method=method, lr=0.0, epochs=1, keep_source=False)
    assert same_weights(model, trained(name))


@pytest.mark.parametrize("method", ["shot", "arfnet", "cin"])
@pytest.mark.parametrize("counts", [(24, 24, 24), (48, 16, 8), (36, 36, 0)])
def test_published_methods_leave_a_model_that_is_right_alone(trained, tmp_path, method, counts):
    folder = write_domain(tmp_path, shifted=0, counts=counts)
    model = adapt(trained(), folder, method=method)
    assert model.adaptation.kept_source
    assert same_weights(model, trained())
    forced = adapt(trained(), folder, method=method, keep_source=False, epochs=1)
    assert not same_weights(forced, trained())


def test_batch_norm_statistics_are_replaced_where_that_helps(source_folder):
    model = train(tiny("resnet18"), source_folder, epochs=2, freeze=0)
    model.bn1.running_mean += 100 * model.bn1.running_var.sqrt()
    assert evaluate(model, source_folder).accuracy < 0.4
    adapt(model, source_folder, method="shot", lr=0.0, epochs=1, freeze=0)
    assert evaluate(model, source_folder).accuracy > 0.9
    assert "BatchNorm statistics were taken" in str(model.adaptation)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@every_method
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_on_cuda_the_model_returns_to_its_device(model, target_folder, tmp_path, method, device):
    adapt(model.to(device), target_folder, method=method, report=tmp_path / "r.html", **QUICK)
    assert {parameter.device.type for parameter in model.parameters()} == {device}
