"""The averages that a model records, the flag that they give, and drift."""

import copy
import csv
import io
import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from toys import same_weights, tiny, write_domain, write_strays

from arfnet_zoo import Drift, ZooError, adapt, evaluate, load, predict, save, train
from arfnet_zoo.adaptation.study import Study
from arfnet_zoo.inference.familiarity import averages_of
from arfnet_zoo.labelling.averages import LEAST_AVERAGED, Familiarity, clusters, fit_averages
from arfnet_zoo.labelling.settings import Labelling
from arfnet_zoo.labelling.strays import find_strays
from arfnet_zoo.models import attachments


def flagged(model, folder):
    return np.mean([prediction.unfamiliar for prediction in predict(model, folder)])


def blobs(count, seed=0):
    """Features of three classes, and their logits."""
    means = torch.randn(3, 64, generator=torch.Generator().manual_seed(0))
    noise = torch.randn(count, 64, generator=torch.Generator().manual_seed(seed + 1))
    features = means[torch.arange(count) % 3] + noise
    return features, features @ means.T / 8


@pytest.mark.parametrize("rate", [0.05, 0.2])
def test_the_false_alarm_rate_holds_on_new_images(rate):
    torch.manual_seed(0)
    settings = Familiarity(false_alarms=rate)
    fitted = [fit_averages(*blobs(100, seed), torch.arange(100), settings) for seed in range(10)]
    rates = [float(averages.flags(*blobs(1000, 10)).float().mean()) for averages in fitted]
    assert 0.5 * rate < np.mean(rates) < 1.2 * rate


@pytest.mark.parametrize("sizes", [(40,), (47, 2, 1), (9,) * 6, (300, 5)])
def test_no_average_is_of_fewer_than_ten_images(sizes):
    torch.manual_seed(0)
    points = torch.cat([10 * torch.randn(16) + torch.randn(size, 16) for size in sizes])
    assert clusters(torch.nn.functional.normalize(points)).bincount().min() >= LEAST_AVERAGED


@pytest.mark.parametrize("options", [{"epochs": 1}, {"epochs": 1, "freeze": 0}])
def test_train_records_the_features_that_it_ends_with(source_folder, options):
    model, bare = (train(tiny(), source_folder, averages=x, **options) for x in (True, False))
    assert flagged(model, source_folder) < 0.1
    assert predict(bare, source_folder)[0].unfamiliar is None
    assert same_weights(model, bare)
    afresh = averages_of(adapt(bare, source_folder, epochs=0, guides=()))
    assert torch.isclose(averages_of(model).threshold, afresh.threshold, rtol=0.05)


@pytest.mark.parametrize(
    "options",
    [{}, {"epochs": 0}, {"method": "shot", "epochs": 1}, {"method": "cin", "epochs": 0}],
    ids=str,
)
def test_adapt_records_the_new_images(model, target_folder, stray_folder, options):
    assert flagged(model, target_folder) > 0.5
    adapt(model, target_folder, guides=(), **options)
    assert flagged(model, target_folder) < 0.1
    assert flagged(model, stray_folder) == 1


def subjects(rare=0, strays=10):
    """A guide's features of two common classes, a rare one that looks odd, and strays."""
    torch.manual_seed(0)
    guesses = torch.tensor([0, 1] * 50 + [2] * rare + [0] * strays)
    subject = torch.tensor([0] * 100 + [1] * rare + [2] * strays)
    return 8 * torch.eye(64)[subject] + 0.3 * torch.randn(len(guesses), 64), guesses


def strays_in(features, guesses, labelled=(), limit=Labelling.stray_distance):
    rows, labelled = torch.arange(len(guesses)), torch.tensor(labelled).long()
    return rows[find_strays([features], rows, guesses, labelled, limit)].tolist()


def test_strays_of_one_subject_are_found_but_a_rare_class_is_not():
    assert strays_in(*subjects()) == list(range(100, 110))
    assert strays_in(*subjects(rare=4)) == list(range(104, 114))
    assert strays_in(*subjects(strays=0)) == []
    assert strays_in(*subjects(), limit=1000) == []


def test_a_label_vouches_for_the_outliers_like_it():
    features, guesses = subjects(rare=4)
    assert strays_in(features, guesses.where(guesses < 2, 0), [0, 100]) == list(range(104, 114))


@pytest.mark.usefixtures("online")
def test_the_report_shows_strays_and_they_are_not_averaged(model, target_folder, tmp_path):
    strays = write_strays(tmp_path / "strays", 6)
    files = [*sorted(target_folder.glob("*/*"))[:60], *strays.iterdir()]
    adapt(model, files, guides=("dinov2",), report=tmp_path / "report.html")
    shown = (tmp_path / "report.html").read_text("utf-8").partition('id="strays"')[2]
    assert shown.partition("<h2>")[0].count("stray-") == 6
    assert flagged(model, strays) > 0.8


def test_after_a_worse_check_they_are_the_source_models(trained, target_folder):
    own = {p.path: p.label for p in predict(trained(), target_folder)}
    rejected = adapt(
        trained(),
        target_folder,
        method="shot",
        keep_source=False,
        check=own,
        lr=0.01,
        batch_size=24,
    )
    kept = adapt(trained(), target_folder, method="shot", epochs=0)
    assert rejected.adaptation.verdict == "worse"
    torch.testing.assert_close(vars(averages_of(rejected)), vars(averages_of(kept)))


def test_a_review_records_them(model, target_folder):
    study = Study(model, target_folder, guides=())
    answers = {p.path: p.path.parent.name for p in study.suggest({}, 6)}
    assert flagged(study.conclude(study.adapted(answers), {}), target_folder) < 0.1


@pytest.mark.parametrize("job", [train, adapt])
def test_copies_count_once_towards_the_fifty(model, tmp_path, job):
    folder, chance = (
        write_domain(tmp_path, shifted=1, counts=(17, 16, 16)),
        np.random.default_rng(0),
    )
    for path in list(folder.glob("*/*")):
        shutil.copy(path, path.with_stem(f"{path.stem}-copy"))
        pixels = np.asarray(Image.open(path)) + chance.normal(0, 1, (40, 40, 3))
        Image.fromarray(pixels.clip(0, 255).astype("uint8")).save(path.with_stem(f"{path.stem}-b"))
    options = {"epochs": 0} if job is train else {}
    assert averages_of(job(model, folder, guides=(), **options)) is None
    write_domain(folder / "red", shifted=0, counts=(0, 0, 1))
    assert averages_of(job(model, folder, guides=(), **options)).images == 50


def test_a_kept_model_keeps_its_own_unless_they_are_refused(model, target_folder):
    few, before = sorted(target_folder.glob("*/*"))[:5], vars(averages_of(model))
    assert "too few to record" in str(adapt(model, few, guides=()).adaptation)
    torch.testing.assert_close(vars(averages_of(model)), before)
    assert averages_of(adapt(model, few, guides=(), averages=False)) is None


def test_they_are_void_once_the_weights_change(model, stray_folder, tmp_path, monkeypatch):
    assert flagged(copy.deepcopy(model).bfloat16(), stray_folder) == flagged(model, stray_folder)
    with monkeypatch.context() as patch:
        patch.setattr(attachments, "_checksum", None)  # It is too slow to take for every image.
        assert flagged(model, stray_folder) == 1
    with torch.no_grad():
        model.conv1.weight[0] += 1
    assert predict(model, stray_folder)[0].unfamiliar is None
    assert not list(save(model, tmp_path / "m").glob("averages*"))


def test_the_commands_options_and_the_card(run, saved, target_folder):
    command = "adapt", saved, target_folder, "-o", "out", "--guides", "none", "--no-report"
    run(*command, "--false-alarms", 0.4)
    assert 0.15 < flagged(load("out"), target_folder) < 0.45
    assert "derives from the images" in Path("out/README.md").read_text()
    run(*command, "--no-averages", "--overwrite")
    assert not list(Path("out").glob("averages*"))
    assert "derives from the images" not in Path("out/README.md").read_text()
    assert "between 0 and 1" in run(*command, "--overwrite", "--false-alarms", 5, status=1)
    rows = csv.DictReader(io.StringIO(run("predict", "out", target_folder, "--details")))
    assert {row["unfamiliar"] for row in rows} == {""}
    assert "no record" in run("predict", "out", target_folder, "--fail-on-drift", status=1)
    with pytest.raises(ZooError, match="no record"):
        evaluate(load("out"), target_folder, unknowns=target_folder)


def test_details_and_unknowns(run, saved, source_folder, stray_folder):
    files = source_folder / "blue/blue-0.png", stray_folder / "stray-0.png"
    rows = csv.DictReader(io.StringIO(run("predict", saved, *files, "--details")))
    assert [row["unfamiliar"] for row in rows] == ["false", "true"]
    command = "evaluate", saved, source_folder, "--unknowns", stray_folder
    assert "Caught 12 of 12 unknowns (100.0%)" in run(*command)
    result = json.loads(run(*command, "--json"))
    assert (result["unknowns"], result["caught"]) == (12, 12)
    assert result["unfamiliar"] == round(72 * flagged(load(saved), source_folder))


@pytest.mark.parametrize(
    ("images", "share", "recorded", "advice"),
    [
        (100, 0.3, 0.05, "adapt again"),
        (100, 0.3, 0.25, "no clear sign"),
        (100_000, 0.12, 0.05, "no clear sign"),
        (20, 0.2, 0.05, "no clear sign"),
        (3, 1, 0.05, "too few"),
    ],
)
def test_drift_must_be_large_and_beyond_chance(images, share, recorded, advice):
    shares = {"a": 0.2, "b\x1b": 0.7, "c": 0.1}, {"a": 0.4, "b\x1b": 0.3, "c": 0.3}
    drift = Drift(images, share, shares[0], 200, recorded, shares[1])
    assert advice in str(drift)
    assert drift.adapt_again == (advice == "adapt again")
    assert "'b\\x1b', 70% (30% recorded)" in str(drift)


def test_the_recipe_for_day_after_day(run, saved, source_folder, target_folder):
    page = (Path(__file__).parents[1] / "docs/monitoring.md").read_text("utf-8")
    recipe = page.partition("## Adapting day after day")[2].split("```")[1]
    check, renew = (shlex.split(line) for line in re.findall("arfnet-zoo (.*)", recipe))
    assert "-eq 3" in recipe
    saved.rename("source")
    shutil.copytree("source", "current")
    accuracies = []
    for folder, has_moved in ((source_folder, 0), (target_folder, 1), (target_folder, 0)) * 2:
        shutil.rmtree("today", ignore_errors=True)
        shutil.copytree(folder, "today")
        has_moved = has_moved or (folder == source_folder and bool(accuracies))
        said = run(*check, status=3 * has_moved)
        if has_moved:
            assert re.fullmatch(r"Drift: \d+% of 72 .* adapt again\.", said.splitlines()[-1])
            run(*renew, "--guides", "none", "--no-report")
        accuracies.append(evaluate(load("current"), folder).accuracy)
    assert accuracies[:3] == accuracies[3:]
    assert min(accuracies) > evaluate(load("source"), target_folder).accuracy + 0.05
