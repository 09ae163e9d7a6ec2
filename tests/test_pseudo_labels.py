import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from arfnet_zoo import adapt
from arfnet_zoo.adaptation.pseudo_labels import is_worth_refining, refined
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
def test_only_consistent_and_even_labels_are_refined(counts, wrong, expected):
    features, _, guesses = clusters(counts, wrong)
    assert is_worth_refining(Output(F.one_hot(guesses, 6).float(), features)) == expected


@pytest.mark.parametrize("refine_labels", [True, False])
def test_arfnet_learns_the_refined_labels(trained, source_folder, monkeypatch, refine_labels):
    monkeypatch.setattr("arfnet_zoo.adaptation.arfnet.refined", lambda labels, *_: 0 * labels)
    options = {"keep_source": False, "im_weight": 0, "lr": 0.03, "batch_size": 12, "freeze": 3}
    model = adapt(trained(), source_folder, method="arfnet", refine_labels=refine_labels, **options)
    assert (max(model.adaptation.class_shares.values()) > 0.9) == refine_labels
