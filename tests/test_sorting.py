"""`predict --details` and `--sort-into`."""

import csv
import io
import shutil
from pathlib import Path

import pytest

from arfnet_zoo import configure, predict, save


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def test_details_add_the_runner_up(run, saved, model, target_folder):
    rows = list(csv.DictReader(io.StringIO(run("predict", saved, target_folder, "--details"))))
    assert list(rows[0]) == ["path", "label", "score", "runner_up", "runner_up_score", "unfamiliar"]
    for row, prediction in zip(rows, predict(model, target_folder), strict=True):
        assert (row["runner_up"], float(row["runner_up_score"])) == pytest.approx(
            prediction.top[1], abs=1e-5
        )


def test_doubtful_images_are_set_apart(run, saved, model, target_folder):
    before, predictions = contents(target_folder), predict(model, target_folder)
    least = sum(sorted(p.score for p in predictions)[9:11]) / 2
    run("predict", saved, target_folder, "--sort-into", "sorted", "--min-score", least)
    assert contents("sorted") == {
        f"{'(doubtful)/' * (p.score < least)}{p.label}/{p.path.name}": p.path.read_bytes()
        for p in predictions
    }
    assert len(contents("sorted/(doubtful)")) == 10
    assert contents(target_folder) == before


def test_no_file_is_replaced(run, saved, source_folder):
    for day in "0", "1":
        Path("in", day).mkdir(parents=True)
        shutil.copy(source_folder / f"red/red-{day}.png", f"in/{day}/a.png")
    Path("sorted/red").mkdir(parents=True)
    Path("sorted/red/a.png").write_bytes(b"mine")
    for _ in range(2):
        run("predict", saved, "in", "--sort-into", "sorted", "--min-score", 0)
        first, second = (Path(f"in/{day}/a.png").read_bytes() for day in "01")
        assert contents("sorted/red") == {"a.png": b"mine", "a (2).png": first, "a (3).png": second}
    assert "add to the input" in run("predict", saved, "in", "--sort-into", "in/new", status=1)
    assert "holds more" in run("predict", saved, "in", "--sort-into", ".", status=1)


def test_class_names_cannot_leave_the_folder(run, model, source_folder):
    save(configure(model, classes=["../up", "_._UP", "con"]), "odd")
    run("predict", "odd", source_folder, "--sort-into", "sorted", "--min-score", 0)
    assert {name.split("/")[0] for name in contents("sorted")} == {"_._up", "_._UP (2)", "_con"}
    assert sorted(path.name for path in Path().iterdir()) == ["odd", "sorted"]
