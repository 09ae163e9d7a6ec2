"""`suggest`, `adapt(labels=...)` and the verdict of a check."""

import shutil

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from toys import fill_in, same_weights, weights, write_domain

from arfnet_zoo import ZooError, adapt, evaluate, image_loader, load, predict, save, suggest
from arfnet_zoo.adaptation.auto import Auto
from arfnet_zoo.adaptation.study import Study
from arfnet_zoo.labelling.folder import Observations
from arfnet_zoo.labelling.heads import calibration
from arfnet_zoo.labelling.predictors import Predictor
from arfnet_zoo.labelling.spreading import Known, Spreader

NO_GUIDES = {"guides": ()}


def answer(questions):
    return {question.path: question.path.parent.name for question in questions}


@pytest.fixture
def misled(model):
    """A model that is consistent and always wrong, which nothing but labels can show."""
    model.fc.load_state_dict({k: v.roll(1, 0) for k, v in model.fc.state_dict().items()})
    return model


def test_a_few_labels_overrule_the_source(misled, target_folder):
    assert evaluate(misled, target_folder).accuracy < 0.3
    known = {}
    for _ in range(3):
        asked = answer(suggest(misled, target_folder, count=4, labels=known, **NO_GUIDES))
        assert len(asked) == 4
        assert not asked.keys() & known.keys()
        known |= asked
    adapt(misled, target_folder, labels=known, **NO_GUIDES)
    result = evaluate(misled, target_folder)
    assert (result.images, result.left_out) == (60, 12)
    assert result.accuracy > 0.9
    assert (misled.adaptation.labels, misled.adaptation.verdict) == (12, "unmeasured")
    again = adapt(misled, target_folder, **NO_GUIDES)
    assert evaluate(again, target_folder).accuracy >= result.accuracy - 0.02
    assert evaluate(again, target_folder).left_out == 12


def test_every_form_of_labels_gives_the_same_model(trained, target_folder, tmp_path):
    paths = sorted(target_folder.glob("*/*"))[::9]
    rows = "".join(f"{p.parent.name.upper()};{p.parent.name}\\{p.name}\n" for p in paths[::-1])
    (table := tmp_path / "labels.csv").write_text(f"Class;Filename\n{rows}", "utf-16")
    forms = {path: path.parent.name for path in paths}, table
    first, second = (adapt(trained(), target_folder, labels=x, **NO_GUIDES) for x in forms)
    assert same_weights(first, second)


@pytest.mark.parametrize("as_loader", [False, True])
def test_labelled_images_may_lie_elsewhere(misled, target_folder, tmp_path, as_loader):
    elsewhere = write_domain(tmp_path, shifted=0.9, counts=(4, 4, 4))
    target = list(image_loader(target_folder, misled)) if as_loader else target_folder
    adapt(misled, target, labels=elsewhere, **NO_GUIDES)
    assert (misled.adaptation.images, misled.adaptation.labels) == (84, 12)
    assert evaluate(misled, target_folder).accuracy > 0.9


def test_classes_without_a_label_or_an_image_are_kept(model, source_folder, tmp_path):
    folder = write_domain(tmp_path, shifted=1, counts=(0, 30, 30))
    adapt(model, folder, labels=dict.fromkeys(folder.glob("green/*-[12].*"), "green"), **NO_GUIDES)
    assert evaluate(model, folder).accuracy > 0.9
    assert evaluate(model, source_folder).per_class["blue"] > 0.9


def test_one_wrong_label_does_not_overrule_a_good_model(model, source_folder):
    adapt(model, source_folder, labels={source_folder / "red/red-0.png": "blue"}, **NO_GUIDES)
    assert evaluate(model, source_folder).accuracy > 0.8


def test_none_of_these_is_an_answer(model, target_folder):
    strays = dict.fromkeys(sorted(target_folder.glob("blue/*"))[:4])
    adapt(model, target_folder, labels=strays, **NO_GUIDES)
    assert "none of the classes were not taught" in str(model.adaptation)
    assert "(1 of 3) were protected" in str(model.adaptation)
    assert evaluate(model, target_folder).per_class["green"] > 0.9
    everything = dict.fromkeys(target_folder.glob("*/*"))
    assert adapt(model, target_folder, labels=everything, **NO_GUIDES).adaptation.kept_source


def test_mistakes_in_labels_are_refused_before_the_work(model, target_folder):
    red = {target_folder / "red/red-0.png": "red"}
    for options, message in [
        ({"labels": dict.fromkeys(red, "gren")}, "'green'"),
        ({"labels": red, "method": "shot"}, "cannot learn from labels"),
        ({"labels": red, "check": red}, "also learned from"),
    ]:
        with pytest.raises(ZooError, match=message):
            adapt(model, "no such folder", **options)


def test_a_check_leaves_out_what_is_learned_and_gives_the_verdict(misled, target_folder):
    labels = {path: path.parent.name for path in sorted(target_folder.glob("*/*"))[::6]}
    record = adapt(
        misled, target_folder, labels=labels, check=target_folder, **NO_GUIDES
    ).adaptation
    assert (record.verdict, record.check["images"], record.check["left_out"]) == ("better", 60, 12)
    assert "Verdict: better." in str(record)


def test_a_worse_model_is_never_returned(model, target_folder, source_folder, tmp_path):
    swap = {"red": "green", "green": "red", "blue": "blue"}
    wrong = {path: swap[path.parent.name] for path in sorted(target_folder.glob("*/*"))[::4]}
    before = weights(model)
    record = adapt(model, target_folder, labels=wrong, check=source_folder, **NO_GUIDES).adaptation
    assert same_weights(model, before)
    assert (record.verdict, record.kept_source, record.changed) == ("worse", True, 0)
    assert record.check["after"] < 0.6 < record.check["before"]
    assert "for the rejected model" in str(record)
    assert evaluate(model, target_folder).left_out == 0
    assert load(save(model, tmp_path / "kept")).adaptation.verdict == "worse"


def test_an_audit_is_drawn_where_the_models_differ(misled, target_folder, tmp_path):
    source = load(save(misled, tmp_path / "source"))
    known = answer(suggest(misled, target_folder, count=9, **NO_GUIDES))
    adapt(misled, target_folder, labels=known, **NO_GUIDES)
    audit = answer(suggest(misled, target_folder, count=16, against=source))
    assert len(audit) == 16
    assert not audit.keys() & known.keys()
    result = evaluate(misled, audit, against=source)
    assert (result.verdict, result.is_audit) == ("better", True)
    assert suggest(source, target_folder, against=source) == []


def test_a_study_ends_as_adapt_does(misled, target_folder):
    study, before = Study(misled, target_folder, guides=()), weights(misled)
    known = answer(study.suggest({}, 9))
    adapted = study.adapted(known)
    kept = study.conclude(adapted, answer(study.audit(adapted, known, 16)))
    assert (kept.adaptation.verdict, kept.adaptation.check["before"]) == ("better", None)
    assert same_weights(misled, before)
    assert same_weights(kept, adapt(misled, target_folder, labels=known, **NO_GUIDES))


def test_the_commands(run, misled, target_folder):
    save(misled, "source")
    shutil.copytree(target_folder, "new")

    ask = "suggest", "source", "new", "-n", 5, "-o", "labels.csv", "--guides", "none"
    teach = "adapt", "source", "new", "-o", "out", "--labels", "labels.csv", "--guides", "none"
    run(*ask)
    assert "no answers yet" in run(*teach, status=1)
    assert all(row["suggestion"] and not row["label"] for row in fill_in("labels.csv"))
    run(*ask)
    assert [bool(row["label"]) for row in fill_in("labels.csv")] == [True] * 5 + [False] * 5
    assert "10 of them labelled" in run(*teach)
    run("suggest", "out", "new", "-n", 16, "-o", "audit.csv", "--against", "source")
    assert [row["suggestion"] for row in fill_in("audit.csv")] == [""] * 16
    assert "better" in run("evaluate", "out", "audit.csv", "--against", "source")
    assert sum(p.label == p.path.parent.name for p in predict(load("out"), "new")) > 65


def spreader_of(count, classes):
    torch.manual_seed(0)
    features, logits = torch.randn(count, 8), torch.randn(count, classes)
    predictors, spread = [Predictor("", "model", logits)], torch.full([count], 50.0)
    seen = Observations([features], predictors, torch.randn(count, 192), spread)
    return Spreader(*Auto().survey(seen, for_labels=True), Auto(), Auto())


@given(st.integers(2, 40), st.integers(0, 10), st.integers(1, 50))
def test_questions_are_new_and_distinct(images, answered, count):
    rows = torch.arange(min(answered, images))
    asked, probabilities = spreader_of(images, 3).questions(Known(rows, rows % 4), rows[:0], count)
    assert len(asked.unique()) == min(count, images - len(rows))
    assert not torch.isin(asked, rows).any()
    assert torch.allclose(probabilities.sum(1), torch.tensor(1.0))


def test_calibration_finds_the_true_temperature():
    torch.manual_seed(0)
    logits = 2 * torch.randn(3000, 4)
    labels = F.softmax(logits, 1).multinomial(1)[:, 0]
    assert calibration(5 * logits, labels) == pytest.approx(0.2, rel=0.12)
