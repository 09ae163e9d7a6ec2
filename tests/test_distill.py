"""A small student, taught by a model on an unlabelled folder."""

import shutil

import pytest
from toys import same_weights, tiny, weights, write_domain

from arfnet_zoo import (
    ZooError,
    adapt,
    class_names,
    configure,
    distill,
    evaluate,
    load,
    predict,
    save,
)

QUICK = {"guides": (), "epochs": 2}


@pytest.fixture
def teacher(model, target_folder):
    return adapt(model, target_folder, guides=())


@pytest.mark.parametrize("name", ["resnet18", "vit_tiny_patch16_224"])
def test_the_student_learns_what_its_teacher_knows(teacher, target_folder, tmp_path, name):
    given, before = configure(tiny(name), mean=[0.5] * 3, crop_pct=0.7), weights(teacher)
    small = load(save(distill(teacher, target_folder, student=given, **QUICK), tmp_path / "small"))
    assert evaluate(small, target_folder).accuracy > 0.95
    assert (type(small), class_names(small)) == (type(given), class_names(teacher))
    assert small.pretrained_cfg["crop_pct"] == teacher.pretrained_cfg["crop_pct"]
    assert same_weights(teacher, before)
    assert same_weights(given, tiny(name))
    assert sum(p.unfamiliar for p in predict(small, target_folder)) < 8
    assert small.adaptation.evidence == {"teacher_agreement": 1, "kept_out": 7}
    assert [past.method for past in small.adaptation.history] == ["auto", "distill"]
    assert "The folder is small" in str(small.adaptation)


def test_training_changes_the_trunk_and_repeats_with_a_seed(teacher, target_folder):
    first, second = (
        distill(teacher, target_folder, student=tiny("resnet18"), **QUICK) for _ in "ab"
    )
    assert same_weights(first, second)
    assert not first.conv1.weight.equal(tiny("resnet18").conv1.weight)
    assert first.bn1.running_mean.equal(tiny("resnet18").bn1.running_mean)


def test_labels_overrule_the_teacher_and_are_no_evidence(teacher, source_folder):
    other = {"blue": "green", "green": "red", "red": "blue"}
    truth = {path: other[path.parent.name] for path in sorted(source_folder.glob("*/*"))}
    labels = dict(list(truth.items())[::6])
    small = distill(teacher, source_folder, student=tiny("resnet18"), labels=labels, **QUICK)
    result = evaluate(small, truth)
    assert (result.accuracy > 0.9, result.left_out) == (True, 12)


def test_a_missing_class_is_named(model, tmp_path):
    folder = write_domain(tmp_path, shifted=0, counts=(15, 15, 0))
    small = distill(model, folder, student=tiny("resnet18"), **QUICK)
    assert "fewer than 5 images of 'red'" in str(small.adaptation)


def test_copies_do_not_make_a_folder_large_enough(model, source_folder, tmp_path):
    for number, path in enumerate(sorted(source_folder.glob("*/*"))[::6] * 3):
        shutil.copy(path, tmp_path / f"{number}.png")
    with pytest.raises(ZooError, match="12 distinct unlabelled images, too few"):
        distill(model, tmp_path, student=tiny("resnet18"), **QUICK)


def test_the_command(run, saved, source_folder):
    save(tiny("resnet18"), "blank")
    command = "distill", saved, source_folder, "--student", "blank", "--guides", "none", "-o"
    assert "teacher's label to 100.0% of 7 images" in run(*command, "small")
    assert evaluate(load("small"), source_folder).accuracy == 1
    assert "--overwrite" in run(*command, "small", status=1)
    for precious in (saved, "blank"):
        assert "input" in run(*command, precious, "--overwrite", status=1)
