"""Labels are read as people save them, and the labels file never loses what they typed."""

import csv
import os
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from arfnet_zoo import ZooError, class_names, load
from arfnet_zoo.data.labels import (
    add_questions,
    clear_answer,
    listed_paths,
    read_labels,
    set_answer,
)
from arfnet_zoo.data.labels_file import LabelsFile
from arfnet_zoo.data.tables import is_formula

NAMES = ["cat", "café dog", "007"]


@pytest.fixture
def root(tmp_path, monkeypatch):
    for name in "a.png", "day 1/b.png", "day 1/same.png", "day 2/same.png":
        (tmp_path / "photos" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "photos" / name).touch()
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    return tmp_path / "photos"


@pytest.fixture
def file(root):
    return root.parent / "labels.csv"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        "path,label,suggestion\nphotos/a.png,cat,007\nphotos/day 1/b.png,café dog,\ngone.png,,cat",
        "My labels;;\r\n;;\r\nClass;Notes;File Name\r\nCAT ;x;a.png\r\n;;\r\nCafé_Dog;;b.png\r\n",
        "sep=;\nfilename;label\n.\\a.png;cat\nday 1\\b.png;café dog\nfilename;label\nA.PNG;Cat",
        "image\tcategory\nC:\\Users\\me\\photos\\a.png\tcat\nD:\\old\\day 1\\b.png\tcafé dog\n",
        "a.png,cat\r../photos/day 1/b.png,cafe\u0301 dog\r",
        "Bild;Klasse\na.png;cat\nb.png;café dog\n",
        ',id,label\n0,a,cat\n1,"b","café dog"\n',
    ],
)
def test_files_as_people_save_them(root, file, text, encoding):
    file.write_bytes(text.encode(encoding))
    expected = {root / "a.png": "cat", root / "day 1/b.png": "café dog"}
    assert read_labels(file, NAMES, root) == expected
    set_answer(file, root / "a.png", None, root)
    add_questions(file, [(root / "day 2/same.png", "cat"), (root / "a.png", "cat")], root)
    set_answer(file, root / "day 1/same.png", "007", root)
    changes = {root / "a.png": None, root / "day 1/same.png": "007"}
    assert read_labels(file, NAMES, root) == expected | changes
    assert len(listed_paths(file, root)) == 4


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,label\na.png,cat\nphotos/a.png,007", "Line 3.*already labelled 'cat'"),
        ("path,label\na.png,cat\na.png,(None)", r"Line 3.*'\(none\)'"),
        ("path,label\nsame.png,cat", "Line 2.*could be.*day 1.*day 2"),
        ("path,label\nday 2/b.png,cat", "Line 2.*not a file"),
        ("path,label\n./b.png,cat", "Line 2.*not a file"),
        ("path,label\n/elsewhere/other/a.png,cat", "Line 2.*not a file"),
        ("path,label\n,cat", "Line 2.*not a file"),
        ("path,label\na.png,cat, tabby", "Line 2.*in quotes"),
        ("path,label\na.png,cafe dgo", "no class named 'cafe dgo'.*are 'café dog'"),
        ("path,suggestion\na.png,cat", "no clear columns"),
        ("path,class,category\na.png,cat,007", "'class', 'category'"),
    ],
)
def test_unclear_files_are_refused(root, file, text, message):
    file.write_text(text)
    with pytest.raises(ZooError, match=message):
        read_labels(file, NAMES, root)


def test_a_path_that_fits_two_folders_is_refused(root):
    shutil.copy(root / "a.png", "a.png")
    with pytest.raises(ZooError, match="could be"):
        read_labels({"a.png": "cat"}, NAMES, root)


def test_the_nearest_of_many_names_are_offered(root):
    names = [f"class {number}" for number in range(500)] + ["tabby, tabby cat"]
    with pytest.raises(ZooError, match="nearest in name are 'tabby, tabby cat'"):
        read_labels({"a.png": "taby"}, names, root)


def test_mappings_and_folders(root):
    given = {"a.png": 7.0, Path("b.png"): None, "gone.png": "", "lost.png": float("nan")}
    assert read_labels(given, NAMES, root) == {root / "a.png": "007", root / "day 1/b.png": None}
    (root / "a.png").unlink()
    found = read_labels("../photos", ["Day_2", "Day_1"])
    assert found[root / "day 2/same.png"] == "Day_2"
    assert len(found) == 3
    with pytest.raises(ZooError, match="not list"):
        read_labels(["cat"])


def test_one_class_spelled_twice_is_not_trained_as_two(root, file):
    file.write_text("path,label\na.png,Cat\nb.png,cat\n")
    with pytest.raises(ZooError, match="spell them alike"):
        read_labels(file)


def test_edits_keep_what_was_typed(root, file):
    typed = 'Batch 7\n\nnotes;label;path\n"two \nlines";;a.png\n=1+1; dgo ;gone.png;extra\n'
    file.write_text(typed)
    set_answer(file, root / "a.png", "cat", root)
    assert add_questions(file, [(root / "a.png", "007"), (root / "day 1/b.png", "007")], root) == 1
    assert file.read_text().splitlines() == [
        *["Batch 7", "", "notes;label;path;;suggestion", '"two ', 'lines";cat;a.png'],
        *["=1+1; dgo ;gone.png;extra", ";;photos/day 1/b.png;;007"],
    ]
    clear_answer(file, root / "a.png", root)
    assert '"two \nlines";;a.png' in file.read_text()


def test_a_failed_edit_changes_nothing(root, file, monkeypatch):
    set_answer(file, root / "a.png", "cat", root)
    before = file.read_bytes()

    def fail(self, path):
        path.write_text("pa")
        raise KeyboardInterrupt

    monkeypatch.setattr(LabelsFile, "write", fail)
    with pytest.raises(KeyboardInterrupt):
        clear_answer(file, root / "a.png", root)
    assert file.read_bytes() == before
    assert sorted(os.listdir(file.parent)) == ["labels.csv", "photos", "work"]


AWKWARD = st.text("=+-@'\",;\t\r\n \\%#~é.a1", min_size=1, max_size=6)


@given(
    stem=AWKWARD | st.just(os.fsdecode(b"ros\xe9")),
    suffix=st.sampled_from(["", ".png"]),
    label=AWKWARD.filter(str.strip) | st.sampled_from([None, "(none)", "'(None)"]),
)
def test_any_name_reads_back_and_is_no_formula(root, stem, suffix, label):
    file, path = root / "labels.csv", root / (stem + suffix if stem.strip(".") else "x")
    file.unlink(missing_ok=True)
    path.touch()
    add_questions(file, [(path, label or "")], root)
    assert (listed_paths(file, root), read_labels(file, None, root)) == ([path], {})
    set_answer(file, path, label, root)
    assert read_labels(file, [label or "x", "other"], root) == {path: label}
    with file.open(encoding="utf-8-sig", newline="") as text:
        _, row = csv.reader(text)
    assert not any(map(is_formula, row))


def test_the_commands_take_a_labels_file(run, saved, source_folder):
    for path in sorted(source_folder.glob("*/*"))[::4]:
        set_answer("labels.csv", path, path.parent.name.upper())
    set_answer("labels.csv", source_folder / "red/red-1.png", None)
    run("train", saved, "labels.csv", "-o", "out", "--epochs", 0)
    assert class_names(load("out")) == ["BLUE", "GREEN", "RED"]
    printed = run("evaluate", "out", "labels.csv")
    assert "Accuracy 100.0% on 18 images" in printed
    assert "Left out 1 image labelled as none" in printed
