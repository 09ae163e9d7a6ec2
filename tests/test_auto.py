"""The default method: its parts on synthetic features, and the whole on real images."""

from itertools import product

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from toys import same_weights, weights, write_domain

from arfnet_zoo import ZooError, adapt, class_names, evaluate, load, predict
from arfnet_zoo.adaptation.auto import method
from arfnet_zoo.adaptation.auto.evidence import Observations, weigh
from arfnet_zoo.adaptation.auto.graph import Graph
from arfnet_zoo.adaptation.auto.labelling import label_jointly
from arfnet_zoo.adaptation.auto.teaching import teach_head
from arfnet_zoo.guides.registry import NEUTRAL_NAMES
from arfnet_zoo.inference.evaluating import score
from arfnet_zoo.labelling.heads import Head


def clusters(counts, seed=0):
    """Features in tight classes, their labels, and a head that is right about 4 times in 5."""
    torch.manual_seed(seed)
    labels = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))
    centres = torch.randn(len(counts), 96)
    head = Head(F.normalize(centres + 2.2 * torch.randn_like(centres)), torch.zeros(len(counts)))
    return centres[labels] + 1.3 * torch.randn(len(labels), 96), labels, head


def opinion_of(seen):
    return weigh(seen, Graph.of(seen.points(), 10, 0.05))


def right(scores, labels):
    return (scores.argmax(1) == labels).float().mean()


@given(st.lists(st.sampled_from([0, 0, 6, 20, 60]), min_size=10, max_size=10), st.integers(0, 99))
def test_joint_labels_do_no_harm_whatever_the_class_shares(counts, seed):
    features, labels, head = clusters([40, 40, *counts], seed)
    seen = Observations(head(features), features, {})
    assert (
        right(label_jointly(seen.points(), opinion_of(seen)), labels)
        >= right(seen.logits, labels) - 0.02
    )


def test_teaching_fits_the_labels_and_spares_absent_classes():
    features, labels, head = clusters([60] * 9)
    seen = labels < 3
    taught = teach_head(head, features[seen], 20.0 * F.one_hot(labels[seen], 9), bias=True)
    assert right(taught(features[seen]), labels[seen]) > 0.95
    assert (
        right(taught(features[~seen]), labels[~seen])
        > right(head(features[~seen]), labels[~seen]) - 0.05
    )


@given(st.integers(2, 40), st.integers(1, 50))
def test_the_graph_links_no_image_to_itself(count, size):
    graph = Graph.of(F.normalize(torch.ones(count, 4)), size, 0.1)
    assert not (graph.neighbours == torch.arange(count)[:, None]).any()
    assert torch.allclose(graph.smooth(torch.full((count, 2), 0.5)), torch.tensor(0.5))


def test_agreement_runs_from_chance_to_one():
    features, labels, _ = clusters([100] * 4)
    graph = Graph.of(F.normalize(features), 10, 0.1)
    assert graph.agreement(labels) > 0.9
    assert graph.agreement(labels[torch.randperm(400)]) < 0.1


@pytest.mark.parametrize(("order", "used"), [([0, 1, 2, 3], True), ([1, 2, 3, 0], False)])
def test_names_in_the_wrong_order_are_not_believed(order, used):
    features, labels, _ = clusters([50] * 4)
    centres = F.normalize(F.one_hot(labels).float().T @ features)
    names = torch.cat([centres[order], torch.zeros(len(NEUTRAL_NAMES), 96)])
    seen = Observations(features @ centres.T, features, {"clip": F.normalize(features)}, names)
    assert (opinion_of(seen).clip_weight > 0) == used


SKEWS = [(40, 0, 40), (0, 60, 0), (0, 50, 30), (60, 0, 20), (12, 60, 3)]
SPLIT_CLASS = pytest.mark.xfail(reason="without guides, a class that the source halves stays split")


@pytest.mark.parametrize(
    ("counts", "shifted"),
    [*product(SKEWS, (0, 1)), pytest.param((60, 12, 3), 1, marks=SPLIT_CLASS)],
)
def test_skewed_folders_do_not_fall_below_the_source(model, tmp_path, counts, shifted):
    folder = write_domain(tmp_path, shifted=shifted, counts=counts)
    before = evaluate(model, folder).accuracy
    assert evaluate(adapt(model, folder, guides=()), folder).accuracy >= before - 0.02


def test_protecting_absent_classes_can_be_turned_off(trained, tmp_path):
    folder = write_domain(tmp_path, shifted=1, counts=(0, 50, 30))
    on, off = (adapt(trained(), folder, guides=(), protect_absent=x) for x in (True, False))
    assert "1 of the 3 classes" in str(on.adaptation)
    assert not same_weights(on, off)


def test_a_model_that_is_already_right_is_kept(model, source_folder):
    before = weights(model)
    adapt(model, source_folder, guides=())
    assert same_weights(model, before)
    assert "source model was kept" in str(model.adaptation)


def test_a_less_consistent_result_is_dropped(model, target_folder, monkeypatch):
    monkeypatch.setattr(method, "label_jointly", lambda points, _: 9 * torch.randn(len(points), 3))
    before = weights(model)
    adapt(model, target_folder, guides=())
    assert same_weights(model, before)
    assert "less consistent" in str(model.adaptation)


def test_identical_images_change_nothing(model):
    assert adapt(model, [torch.zeros(40, 3, 32, 32)], guides=()).adaptation.kept_source


def test_later_layers_are_trained_when_the_head_is_not_enough(model, target_folder, monkeypatch):
    monkeypatch.setattr(method, "_LEARNABLE", 1.1)
    before, accuracy = weights(model), evaluate(model, target_folder).accuracy
    adapt(model, target_folder, guides=())
    assert not torch.equal(model.layer4[0].conv1.weight, before["layer4.0.conv1.weight"])
    assert evaluate(model, target_folder).accuracy > accuracy


def sample(folder, each, classes=None):
    folders = sorted(folder.iterdir())[:classes]
    return {path: part.name for part in folders for path in sorted(part.iterdir())[:each]}


@pytest.mark.usefixtures("online")
@pytest.mark.parametrize("meaningful", [True, False])
def test_guides_on_a_third_of_the_real_classes(data, meaningful):
    truth = sample(data / "office31/dslr", 12, classes=10)
    model = load("arfnet50.office31_amazon")
    names, before = class_names(model), score(model, truth).accuracy
    adapt(model, list(truth), classes=names if meaningful else [f"class_{i}" for i in range(31)])
    assert ("names were not used" not in str(model.adaptation)) == meaningful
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
    assert hits(model) < hits(adapt(model, files))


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
