"""Class folders give the classes that the user meant, or are refused."""

import os
import re
import shutil

import pytest
from PIL import Image
from toys import tiny

from arfnet_zoo import ZooError, class_names, configure, evaluate, load, save, train
from arfnet_zoo.data.files import find_images, find_labelled


def write(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8)).save(root / name, "JPEG")
    return root


@pytest.fixture
def folder(source_folder, tmp_path):
    return shutil.copytree(source_folder, tmp_path / "labelled")


def test_finding_files(tmp_path, caplog):
    wanted = ["A.JPG", "bare", "deep/er/写真 é.png", "scan 10.15"]
    write(tmp_path, *wanted, ".hidden.jpg", ".git/a.jpg", "__MACOSX/a.jpg", "#recycle/a.jpg")
    for name in "LICENSE", "notes.txt":
        (tmp_path / name).write_text("Words.")
    (tmp_path / "deep/loop").symlink_to(tmp_path)
    assert find_images(tmp_path) == [tmp_path / name for name in wanted]
    assert re.search(r"Passed over 2 files.*'LICENSE', 'notes\.txt'", caplog.text)
    with pytest.raises(ZooError, match=r"outside any class folder.*A\.JPG"):
        find_labelled(tmp_path)


@pytest.mark.parametrize(
    "splits",
    ["train val test", "Training Testing", "TRAIN valid extra", "seg_train seg_test", "train"],
)
def test_splits_are_not_classes(tmp_path, splits):
    write(tmp_path, *(f"{split}/{name}/1.jpg" for split in splits.split() for name in "ab"))
    with pytest.raises(ZooError, match=re.escape(f"such as '{tmp_path / splits.split()[0]}'")):
        train(tiny(), tmp_path)


@pytest.mark.parametrize("classes", ["bus train", "invalid valid", "freight_train steam_train"])
def test_other_nested_folders_are_classes(tmp_path, classes):
    write(tmp_path, *(f"{name}/{day}/1.jpg" for name in classes.split() for day in "ab"))
    assert set(find_labelled(tmp_path).values()) == set(classes.split())


def test_the_classes_found_are_printed(run, folder, caplog):
    for path in (folder / "red").iterdir():
        path.rename(path.with_suffix(""))
    write(folder, "#recycle/old.jpg")
    printed = run("train", save(tiny(), "start"), folder, "-o", "out", "--epochs", 0)
    assert "'blue', 'green', 'red'" in printed
    assert "Found 3 classes: 'blue', 'green', 'red'." in caplog.text


def test_a_class_without_images_is_named(model, folder, caplog):
    (folder / "violet").mkdir()
    with pytest.raises(ZooError, match="'violet' has no images"):
        train(tiny(), folder)
    assert evaluate(model, folder).images == 72
    assert "'violet' has no images" in caplog.text


def test_a_name_that_is_not_utf8_is_refused_before_training(folder):
    (folder / "red").rename(folder / os.fsdecode(b"ros\xe9"))
    with pytest.raises(ZooError, match=r"ros\\udce9' is not UTF-8"):
        train(tiny(), folder)


def test_dropping_a_class_must_be_asked_for(run, saved, folder):
    shutil.rmtree(folder / "green")
    command = "train", saved, folder, "-o", "out", "--epochs", 0
    assert re.search("'green'.*--drop-classes", run(*command, status=1))
    run(*command, "--drop-classes")
    assert class_names(load("out")) == ["blue", "red"]


def test_another_task_drops_nothing(folder, tmp_path):
    other = configure(tiny(num_classes=3), classes="red,white,rosé")
    assert class_names(train(other, folder, epochs=0)) == ["blue", "green", "red"]
    fish = write(tmp_path / "fish", "goldfish/1.jpg", "tench/1.jpg")
    imagenet = load(save(tiny(), tmp_path / "imagenet"))
    assert class_names(imagenet)[1].startswith("goldfish")
    assert class_names(train(imagenet, fish, epochs=0)) == ["goldfish", "tench"]
