import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from toys import same_weights, write_domain

from arfnet_zoo import adapt
from arfnet_zoo.adaptation.pseudo_labels import has_reliable_labels, refined
from arfnet_zoo.engine.network import Output


def clusters(counts, wrong, seed=0):
    """Features in tight classes, their labels, and labels of which a share is drawn at random."""
    torch.manual_seed(seed)
    truth = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))
    features = torch.randn(len(counts), 64)[truth] + 0.7 * torch.randn(len(truth), 64)
    guesses = truth.where(torch.rand(len(truth)) > wrong, truth[torch.randperm(len(truth))])
    return features, truth, guesses


@given(st.integers(2, 8), st.integers(0, 99))
def test_neighbours_correct_scattered_mistakes(classes, seed):
    features, truth, guesses = clusters([40] * classes, 0.25, seed)
    assert (refined(guesses, features, classes) == truth).float().mean() > 0.98


@pytest.mark.parametrize(
    ("counts", "wrong", "expected"),
    [([40] * 6, 0.05, True), ([40] * 6, 0.5, False), ([80, 80, 80, 0, 0, 0], 0.05, False)],
)
def test_only_consistent_and_even_labels_are_reliable(counts, wrong, expected):
    features, _, guesses = clusters(counts, wrong)
    assert has_reliable_labels(Output(F.one_hot(guesses, 6).float(), features)) == expected


@pytest.mark.parametrize("refine_labels", [True, False])
def test_arfnet_learns_the_refined_labels(trained, source_folder, monkeypatch, refine_labels):
    monkeypatch.setattr("arfnet_zoo.adaptation.arfnet.refined", lambda labels, *_: 0 * labels)
    options = {"keep_source": False, "im_weight": 0, "lr": 0.03, "batch_size": 12, "freeze": 3}
    model = adapt(trained(), source_folder, method="arfnet", refine_labels=refine_labels, **options)
    assert (max(model.adaptation.class_shares.values()) > 0.9) == refine_labels


@pytest.mark.parametrize(("counts", "weight"), [((24, 24, 24), 1.0), ((36, 36, 0), 0.3)])
def test_arfnet_leans_less_on_unreliable_labels(trained, tmp_path, counts, weight):
    folder = write_domain(tmp_path, shifted=0, counts=counts)
    options = {"method": "arfnet", "epochs": 1, "freeze": 3, "keep_source": False}
    usual = adapt(trained(), folder, **options)
    assert same_weights(usual, adapt(trained(), folder, ce_weight=weight, **options))
    assert not same_weights(usual, adapt(trained(), folder, ce_weight=1.3 - weight, **options))
