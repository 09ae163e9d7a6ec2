"""`train`, `predict`, `evaluate` and the examiner."""

import shutil

import pytest
import timm.data
import torch
from PIL import Image
from toys import logits, same_weights, tiny, weights

from arfnet_zoo import ZooError, adapt, class_names, evaluate, load, predict, save, train
from arfnet_zoo.adaptation.cin import Cin, CinObjective
from arfnet_zoo.data.images import read_images
from arfnet_zoo.engine.fast import inference_copy
from arfnet_zoo.engine.feed import Feed
from arfnet_zoo.engine.network import Network
from arfnet_zoo.models.metadata import preprocessing_of
from arfnet_zoo.system.runtime import Runtime
from arfnet_zoo.training import api as training
from arfnet_zoo.training.examiner import Examiner

FP32 = Runtime(torch.device("cpu"), torch.float32)


@pytest.mark.parametrize("freeze", [None, 0])
def test_training_makes_the_attention_matter(source_folder, freeze):
    model = train(tiny(), source_folder, freeze=freeze)
    assert evaluate(model, source_folder).accuracy > 0.95
    for gate in (model.arf[3].attention_gate, model.arf[3].link_gate):
        before = logits(model)
        gate.data.zero_()
        assert (logits(model) - before).abs().max() > 1e-3


def test_training_options(source_folder):
    frozen = train(tiny(), source_folder, epochs=1, freeze=0, trunk=False)
    trunk = {k: v for k, v in weights(tiny()).items() if not k.startswith(("arf", "fc"))}
    assert same_weights(trunk, {key: frozen.state_dict()[key] for key in trunk})
    sharp, soft = (train(tiny(), source_folder, epochs=0, label_smoothing=x) for x in (0, 0.3))
    assert predict(soft, source_folder)[0].score < 0.9 < predict(sharp, source_folder)[0].score


def test_a_failed_training_keeps_the_old_classifier(source_folder, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(training, "fit", interrupt)
    model = tiny()
    with pytest.raises(KeyboardInterrupt):
        train(model, source_folder)
    assert same_weights(model, tiny())
    assert model.num_classes == 1000


def test_evaluate_matches_classes_by_name(model, source_folder, tmp_path):
    shutil.copytree(source_folder / "red", tmp_path / "RED")
    result = evaluate(model, tmp_path)
    assert (result.accuracy, result.per_class, result.images) == (1, {"red": 1}, 24)
    shutil.copytree(source_folder / "red", tmp_path / "crimson")
    with pytest.raises(ZooError, match="no class named 'crimson'"):
        evaluate(model, tmp_path)


def test_predictions_are_the_models_own(model, target_folder):
    paths = sorted(target_folder.glob("*/*"))
    transform = timm.data.create_transform(**timm.data.resolve_data_config(model=model))
    expected = model(torch.stack([transform(Image.open(path)) for path in paths])).softmax(1)
    for images in (target_folder, paths[:3], (Image.open(path) for path in paths)):
        predictions = predict(model, images, top_k=2)
        scores = torch.tensor([prediction.score for prediction in predictions])
        assert torch.allclose(scores, expected.amax(1)[: len(scores)], atol=0.05)
    (one,) = predict(model.train(), paths[0], top_k=9)
    assert model.training
    assert (one.path, one.top[0], len(one.top)) == (paths[0], (one.label, one.score), 3)


def test_reset_classifier_drops_the_names(model):
    model.reset_classifier(3)
    assert class_names(model) == ["0", "1", "2"]


@pytest.mark.parametrize(
    "name", ["arfnet50", "arfnet_vit_b16", "resnet18", "convnext_atto", "regnety_002"]
)
@pytest.mark.parametrize("freeze", [1, 3])
def test_cached_stages_give_the_whole_networks_output(target_folder, name, freeze):
    model = tiny(name)
    for key, parameter in model.named_parameters():
        if key.endswith("_gate"):
            parameter.data.fill_(0.5)
    images = read_images(target_folder / "red", preprocessing_of(model))
    network = Network(model, images.preprocessing, FP32)
    whole = Feed(network, images).outputs().logits
    network.freeze(freeze)
    assert network.frozen_stages == freeze
    assert torch.allclose(Feed(network, images).outputs().logits, whole, atol=1e-4)


def test_the_inference_copy_folds_batch_norm_and_computes_the_same(source_folder):
    model = train(tiny(), source_folder, freeze=0, epochs=1)
    fast = inference_copy(model, preprocessing_of(model), FP32)
    assert not any(isinstance(module, torch.nn.BatchNorm2d) for module in fast.modules())
    assert torch.allclose(logits(fast), logits(model), atol=1e-3)


def test_a_pretrained_examiner_is_saved_used_and_orders_unseen_triplets(
    source_folder, target_folder, tmp_path
):
    folder = save(train(tiny(), source_folder, examiner=True), tmp_path / "model")
    model = load(folder)
    images = read_images(target_folder, preprocessing_of(model))
    network = Network(model, images.preprocessing, FP32)
    examiner = Examiner(network).eval()
    examiner.load_state_dict(examiner.state_dict() | model.examiner)
    codes, _ = examiner(Feed(network, images), torch.arange(72))
    closeness = examiner.closeness(codes[:, None], codes)
    labels = torch.tensor([class_names(model).index(path.parent.name) for path in images.paths])
    same = labels[:, None] == labels
    triplets = (same & ~torch.eye(72, dtype=torch.bool))[:, :, None] & ~same[:, None]
    assert (closeness[:, :, None] > closeness[:, None])[triplets].float().mean() > 0.9

    used, unused = (
        adapt(load(folder), target_folder, method="cin", epochs=1, pretrained_examiner=flag)
        for flag in (True, False)
    )
    assert "examiner started from" in str(used.adaptation)
    assert not same_weights(used, unused)


def test_the_examiner_learns_from_its_triplets_alone(model, target_folder):
    images = read_images(target_folder, preprocessing_of(model))
    feed = Feed(Network(model, images.preprocessing, FP32), images)
    objective = CinObjective(Cin(triplet_weight=0.0), feed, feed.outputs())
    objective.extra_terms(torch.arange(24), feed(torch.arange(24))).backward()
    assert feed.network.model.conv1.weight.grad.any()
    assert not any(p.grad.any() for p in objective.examiner.parameters() if p.grad is not None)
