"""Each loss against its equation, worked out with plain loops over floats."""

from itertools import product
from math import exp, log

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from arfnet_zoo.adaptation import losses
from arfnet_zoo.labelling.centroids import centroid_labels, class_centroids
from arfnet_zoo.training.examiner import triplet_ordering

shapes = given(st.integers(2, 6), st.integers(2, 5), st.integers(0, 999))


def draw(seed, *shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


def softmax(rows):
    return [[exp(x) / sum(map(exp, row)) for x in row] for row in rows.tolist()]


def dot(first, second):
    return sum(float(a) * float(b) for a, b in zip(first, second, strict=True))


@shapes
def test_information_maximisation(batch, classes, seed):
    logits = 3 * draw(seed, batch, classes)
    rows = softmax(logits)
    means = [sum(column) / batch for column in zip(*rows, strict=True)]
    expected = -sum(p * log(p) for row in rows for p in row) / batch + sum(
        p * log(p) for p in means
    )
    assert losses.information_maximisation(logits).item() == pytest.approx(expected)


def test_information_maximisation_is_least_for_sure_and_even_predictions():
    assert losses.information_maximisation(1e4 * torch.eye(4)).item() == pytest.approx(-log(4))


@shapes
def test_self_distillation(batch, classes, seed):
    final, *stages = (x.requires_grad_() for x in draw(seed, 3, batch, classes))
    expected = sum(
        p * log(p / q)
        for stage in stages
        for teacher, student in zip(softmax(final), softmax(stage), strict=True)
        for p, q in zip(teacher, student, strict=True)
    )
    loss = losses.self_distillation(final, stages)
    assert loss.item() == pytest.approx(expected / batch)
    loss.backward()
    assert final.grad is None


@shapes
def test_global_local_contrast(images, width, seed):
    bank = F.normalize(draw(seed, 2, images, width), dim=2)
    local, whole = F.normalize(draw(seed + 1, 2, 2, width), dim=2)
    is_negative = draw(seed + 2, 2, images) > 0
    expected = 0
    for row in (0, 1):
        others = [bank[view, j] for view in (0, 1) for j in range(images) if is_negative[row, j]]
        negatives = sum(exp(dot(local[row], other) / 0.07) for other in others)
        positive = exp(dot(local[row], whole[row]) / 0.07)
        expected -= log(positive / (positive + negatives)) / 2
    loss = losses.global_local_contrast(local, whole, bank, is_negative, 0.07)
    assert loss.item() == pytest.approx(expected, abs=1e-6)


def test_contrast_is_zero_when_every_image_has_one_label():
    bank = F.normalize(draw(0, 2, 5, 4), dim=2)
    local = bank[1].clone().requires_grad_()
    loss = losses.global_local_contrast(local, bank[0], bank, torch.zeros(5, 5).bool(), 0.07)
    loss.backward()
    assert loss == 0
    assert not local.grad.any()


@shapes
def test_mutual_information(batch, classes, seed):
    student, teacher = 2 * draw(seed, 2, batch, classes)
    ps, qs = (list(zip(*softmax(x), strict=True)) for x in (student, teacher))
    expected = sum(
        dot(p, q) / batch * log(dot(p, q) / batch / (sum(p) / batch * sum(q) / batch))
        for p, q in product(ps, qs)
    )
    assert losses.mutual_information(student, teacher).item() == pytest.approx(expected)


@shapes
def test_triplet_ordering_is_cross_entropy_over_both_cases_of_eq_4(batch, classes, seed):
    closeness, labels = draw(seed, batch, batch), torch.arange(batch) % classes
    terms = []
    for a, b, c in product(range(batch), repeat=3):
        if a not in (b, c) and (labels[b] == labels[a]) != (labels[c] == labels[a]):
            b_is_closer = 1 / (1 + exp(closeness[a, c] - closeness[a, b]))
            terms.append(-log(b_is_closer if labels[b] == labels[a] else 1 - b_is_closer))
    expected = sum(terms) / max(len(terms), 1)
    assert triplet_ordering(closeness, labels).item() == pytest.approx(expected)


@shapes
def test_correlation_consistency(batch, width, seed):
    features, closeness, own = (
        draw(seed, batch, width),
        draw(seed + 1, batch, batch),
        draw(7, batch),
    )
    expected = 0
    for a, b in product(range(batch), repeat=2):
        lengths = (dot(features[a], features[a]) * dot(features[b], features[b])) ** 0.5
        cosine = max(dot(features[a], features[b]) / lengths, 0)
        examined = min(2 / (1 + exp(own[a] - closeness[a, b])), 1)
        expected += (cosine - examined) ** 2 / batch**2
    assert losses.correlation_consistency(features, closeness, own).item() == pytest.approx(
        expected
    )


def test_attention_consistency():
    ours, theirs = torch.tensor([[0.5, 1.0], [0.0, 0.2]]), torch.tensor([[0.1, 1.0], [0.3, 0.2]])
    assert losses.attention_consistency(ours, theirs).item() == pytest.approx((0.16 + 0.09) / 4)


def test_centroids_are_weighted_means():
    features, weights = torch.tensor([[2.0, 0], [0, 4]]), torch.tensor([[0.75, 0.25], [0.25, 0.75]])
    assert class_centroids(features, weights).tolist() == [[1.5, 1], [0.5, 3]]


def test_centroids_correct_a_label_and_move_slowly():
    features = torch.tensor([[1.0, 0], [1, 0], [1, 0], [-1, 0], [-1, 0], [-1, 0]])
    first = torch.tensor([0.9, 0.9, 0.3, 0.1, 0.1, 0.1])
    probabilities = torch.stack([first, 1 - first], 1)
    labels, centroids = centroid_labels(features, probabilities, torch.ones(2, 2), 0.1)
    assert labels.tolist() == [0, 0, 0, 1, 1, 1]
    assert centroids[0].tolist() == pytest.approx([0.1 + 0.9 * 1.8 / 2.4, 0.1])
