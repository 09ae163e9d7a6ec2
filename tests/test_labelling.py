"""The labelling core, on synthetic features."""

from dataclasses import fields, replace

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from arfnet_zoo.adaptation.auto import Auto
from arfnet_zoo.engine.loop import Schedule
from arfnet_zoo.labelling import heads
from arfnet_zoo.labelling.copies import find_copies
from arfnet_zoo.labelling.folder import Observations, distinct_images
from arfnet_zoo.labelling.heads import Head, fit_head
from arfnet_zoo.labelling.neighbours import Graph, joint_space
from arfnet_zoo.labelling.predictors import Predictor, combine
from arfnet_zoo.labelling.propagation import domain_shift, propagate
from arfnet_zoo.labelling.settings import Labelling, Spreading, Teaching
from arfnet_zoo.labelling.teaching import teach_head

SETTINGS = Labelling()


def clusters(counts, seed=0):
    """Features in tight classes, their labels, and a head that is right about 4 times in 5."""
    torch.manual_seed(seed)
    labels = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))
    centres = torch.randn(len(counts), 96)
    head = Head(F.normalize(centres + 2.2 * torch.randn_like(centres)), torch.zeros(len(counts)))
    return centres[labels] + 1.3 * torch.randn(len(labels), 96), labels, head


def observed(features, logits, *others):
    predictors = [Predictor("the model", "model", logits), *others]
    count = len(features)
    return Observations([features], predictors, torch.randn(count, 192), torch.full([count], 50.0))


def prior_of(seen, settings=SETTINGS):
    distinct = distinct_images(seen, settings)
    return distinct, combine(distinct.predictors, distinct.graph, settings)


def scores_of(seen, settings=SETTINGS):
    torch.manual_seed(0)
    distinct, prior = prior_of(seen, settings)
    return propagate(distinct.points, distinct.graph, prior, settings)[distinct.groups]


def right(scores, labels):
    return (scores.argmax(1) == labels).float().mean()


@given(st.lists(st.sampled_from([0, 0, 6, 20, 60]), min_size=10, max_size=10), st.integers(0, 99))
def test_propagation_does_no_harm_whatever_the_class_shares(counts, seed):
    features, labels, head = clusters([40, 40, *counts], seed)
    scores = scores_of(observed(features, head(features)))
    assert right(scores, labels) >= right(head(features), labels) - 0.02


def test_the_shift_is_told_apart_from_unequal_class_shares():
    beliefs = F.one_hot(torch.tensor([0] * 90 + [1] * 10), 3).float()
    shift = torch.tensor([-1.0, 2.0, 0.5])
    assert torch.allclose(domain_shift(4 * beliefs + shift, beliefs), shift, atol=1e-3)


@given(st.integers(2, 40), st.integers(1, 50))
def test_the_graph_links_no_image_to_itself(count, size):
    graph = Graph.of(F.normalize(torch.ones(count, 4)), 1, Labelling(neighbours=size))
    assert not (graph.neighbours == torch.arange(count)[:, None]).any()
    assert torch.allclose(graph.smooth(torch.full((count, 2), 0.5), 3), torch.tensor(0.5))


def test_agreement_runs_from_chance_to_one():
    features, labels, _ = clusters([100] * 4)
    graph = Graph.of(F.normalize(features), 4, SETTINGS)
    assert graph.agreement(labels) > 0.9
    assert graph.agreement(labels[torch.randperm(400)]) < 0.1
    assert graph.agreement(torch.zeros_like(labels)) < 1e-6


@pytest.mark.parametrize("kind", ["head", "names"])
def test_a_predictor_with_one_label_for_everything_earns_no_trust(kind):
    features, _, head = clusters([50] * 4)
    collapsed = Predictor("other", kind, torch.tensor([9.0, 0, 0, 0]).expand(200, 4), lead=1)
    _, prior = prior_of(observed(features, head(features), collapsed))
    assert prior.votes[1].weight < 0.02


@pytest.mark.parametrize(
    ("order", "lead", "ignored"),
    [([0, 1, 2, 3], 0.1, ""), ([1, 2, 3, 0], 0.1, "contradict"), ([0, 1, 2, 3], 0, "describe")],
)
def test_misleading_names_are_not_believed(order, lead, ignored):
    features, labels, _ = clusters([50] * 4)
    logits = features @ F.normalize(F.one_hot(labels).float().T @ features).T
    _, prior = prior_of(observed(features, logits, Predictor("", "names", logits[:, order], lead)))
    assert (prior.votes[1].weight == 0) == bool(ignored)
    assert ignored in prior.votes[1].ignored


def test_names_never_outweigh_the_guide_heads():
    features, labels, _ = clusters([50] * 2)
    unanimous = torch.tensor([9.0, 0]).expand(100, 2)
    others = Predictor("", "head", unanimous), Predictor("", "names", F.one_hot(labels).float(), 1)
    _, prior = prior_of(observed(features, unanimous, *others))
    assert prior.votes[2].weight <= prior.votes[1].weight


@given(st.lists(st.sampled_from([1, 1, 2, 5, 40]), min_size=30, max_size=30))
def test_runs_of_near_copies_are_grouped_exactly(lengths):
    features, _, _ = clusters([10] * 3)
    scenes = torch.arange(30).repeat_interleave(torch.tensor(lengths))
    features, thumbnails = (
        x[scenes] + 0.1 * torch.randn(len(scenes), x.shape[1])
        for x in (features, torch.randn(30, 192))
    )
    groups = find_copies(joint_space([features], 30), thumbnails, SETTINGS)
    assert torch.equal(groups[:, None] == groups, scenes[:, None] == scenes)


def test_a_fixed_background_or_a_tight_class_makes_no_copies():
    _, labels, _ = clusters([30] * 3)
    tight = F.one_hot(labels) + 1e-3 * torch.randn(90, 3)
    thumbnails = 50 * torch.randn(192) + torch.randn(90, 192)
    assert len(find_copies(F.normalize(tight), thumbnails, SETTINGS).unique()) == 90


def taught(head, features, labels, classes, **settings):
    torch.manual_seed(0)
    scores = 20.0 * F.one_hot(labels, classes)
    return teach_head(head, features, scores, torch.ones(len(labels)), Teaching(**settings), True)


def test_teaching_fits_the_labels_and_spares_absent_classes():
    features, labels, head = clusters([60] * 9)
    seen = labels < 3
    new = taught(head, features[seen], labels[seen], 9)
    assert (
        right(new(features[seen]), labels[seen]) > right(head(features[seen]), labels[seen]) + 0.04
    )
    absent, truth = features[~seen], labels[~seen]
    assert right(new(absent), truth) > right(head(absent), truth) - 0.05


def test_a_head_is_fitted_alike_in_blocks(monkeypatch):
    features, labels, _ = clusters([30] * 4)
    whole = fit_head(features, labels, 4)
    monkeypatch.setattr(heads, "_BLOCK_SCORES", 4 * 50)
    in_blocks = fit_head(features, labels, 4)
    assert torch.allclose(in_blocks(features), whole(features), atol=0.05)


def test_there_are_at_most_25_numbers_without_labels_and_each_is_documented():
    own = {f.name for f in fields(Auto) if f.type is not bool}
    own -= {f.name for f in (*fields(Schedule), *fields(Spreading))}
    assert len(own) <= 25
    assert all(f"{name}:" in Auto.__doc__ + Labelling.__doc__ + Teaching.__doc__ for name in own)


@pytest.mark.parametrize(
    "name", [field.name for field in fields(Labelling) if field.name != "stray_distance"]
)
def test_every_labelling_setting_has_an_effect(name):
    features, _, head = clusters([50] * 4)
    logits = head(features)
    others = Predictor("", "head", logits + torch.randn(200, 4)), Predictor("", "names", -logits, 1)
    seen = observed(features, logits, *others, Predictor("", "names", logits.square(), 1))
    seen.spread[0] = 3
    limits = {"least_agreement": 1, "name_lead": 2, "consistent_agreement": 1, "least_overlap": -1}
    limits |= {"blank_spread": 4, "copy_similarity": 0.2, "dimensions": 8}
    base = Labelling(consistent_agreement=0.1, least_agreement=0.1)
    value = limits.get(name, type(getattr(base, name))(getattr(base, name) / 2))
    assert not torch.equal(scores_of(seen, replace(base, **{name: value})), scores_of(seen, base))


@pytest.mark.parametrize("name", [field.name for field in fields(Teaching)])
def test_every_teaching_setting_has_an_effect(name):
    features, labels, head = clusters([30, 30, 0])
    value = type(getattr(Teaching, name))(getattr(Teaching, name) // 2)
    usual, other = (taught(head, features, labels, 3, **x) for x in ({}, {name: value}))
    assert not torch.equal(usual.weight, other.weight)
