"""No output is lost, left stale, opened up or shown raw."""

import json
import os
import shutil
import stat
import sys
import unicodedata
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from toys import compiled, same_weights, tiny

import arfnet_zoo
from arfnet_zoo import ZooError, adapt, configure, export, load, predict, save
from arfnet_zoo.cli import predict as predict_command
from arfnet_zoo.system import drafts
from arfnet_zoo.system.outputs import atomic, is_report, resume_folder
from arfnet_zoo.system.terminal import printable, printable_lines

QUICK = "--method", "shot", "--epochs", 0
REPORT = Path("out.report.html")
MODEL_FILES = ["README.md", "averages.safetensors", "config.json", "model.safetensors"]
ESCAPE = "\x1b]0;title\x07\x9b2J"


@pytest.fixture
def few(target_folder, tmp_path):
    folder = tmp_path / "few"
    folder.mkdir()
    for path in target_folder.glob("*/*-0.png"):
        shutil.copy(path, folder)
    return folder


@pytest.fixture
def mount(tmp_path, monkeypatch):
    """Lists a path as a bind mount."""
    table = tmp_path / "mountinfo"
    monkeypatch.setattr(drafts, "_MOUNTS", table)
    return lambda path: table.write_text("1 1 8:1 / {} rw".format(str(path).replace(" ", r"\040")))


def test_a_report_is_replaced_only_when_asked(run, saved, few):
    run("adapt", saved, few, "-o", "out", *QUICK)
    first = REPORT.read_bytes()
    shutil.rmtree("out")
    for flag in ("--report", "--no-report"):
        assert "--overwrite" in run("adapt", saved, few, "-o", "out", flag, *QUICK, status=1)
    assert "--overwrite" in run("demo", "--report", REPORT, status=1)
    assert REPORT.read_bytes() == first
    run("adapt", saved, few, "-o", "out", "--overwrite", "--seed", 1, *QUICK)
    assert is_report(REPORT, load("out").adaptation.fingerprint)
    assert stat.S_IMODE(REPORT.stat().st_mode) == 0o600


def test_a_report_never_describes_another_model(run, saved, few, source_folder, monkeypatch):
    model = adapt(load(saved), few, method="shot", epochs=0, report=REPORT)
    save(model, "out", overwrite=True)
    own = REPORT.read_bytes()

    def fail(*_, **__):
        raise ZooError("The disk is full.")

    with monkeypatch.context() as patch:
        patch.setattr(arfnet_zoo, "save", fail)
        run("adapt", saved, few, "-o", "out", "--overwrite", "--seed", 1, *QUICK, status=1)
    assert REPORT.read_bytes() == own
    run("adapt", saved, few, "-o", "out", "--overwrite", "--no-report", "--seed", 1, *QUICK)
    assert not REPORT.exists()
    REPORT.write_bytes(own)
    run("train", saved, source_folder, "-o", "out", "--overwrite", "--epochs", 0)
    assert not REPORT.exists()


def test_two_jobs_cannot_both_write_one_file(run, saved, few, monkeypatch):
    with atomic(Path("same.csv").resolve()) as draft:
        assert "Another job" in run("predict", saved, few, "-o", "same.csv", status=1)
        draft.write_text("first")
    assert Path("same.csv").read_text() == "first"

    # Nor can one that finishes just after the other has checked.
    monkeypatch.setattr(predict_command, "is_replaceable", lambda path: path.write_text("first"))
    assert "already exists" in run("predict", saved, few, "-o", "late.csv", status=1)
    assert Path("late.csv").read_text() == "first"
    assert not list(Path().glob(".*"))


def test_predictions_replace_only_a_table(run, saved, few):
    shutil.copytree(saved, "other")
    for name in MODEL_FILES:
        path = Path("other", name)
        assert "not a CSV" in run("predict", saved, few, "-o", path, "--overwrite", status=1)
        assert path.read_bytes() == (saved / name).read_bytes()
    for _ in range(2):
        run("predict", saved, few, "-o", "table.txt", "--overwrite")
    assert len(Path("table.txt").read_text().splitlines()) == 4


def test_a_mount_point_is_filled_in_place(model, tmp_path, mount):
    volume = tmp_path / "my volume"
    (volume / "lost+found").mkdir(parents=True)
    mount(volume)
    inode = volume.stat().st_ino
    first = tiny(num_classes=5)
    first.examiner = {"weight": torch.ones(1)}
    save(first, volume)
    save(model, volume, overwrite=True)
    assert volume.stat().st_ino == inode
    assert sorted(os.listdir(volume)) == sorted([*MODEL_FILES, "lost+found"])
    assert same_weights(load(volume), model)
    assert resume_folder(volume).parent == volume


def test_a_mounted_file_is_written_in_place(run, saved, few, tmp_path, mount):
    table = tmp_path / "out.csv"
    table.touch()
    mount(table)
    inode = table.stat().st_ino
    run("predict", saved, few, "-o", table, "--overwrite")
    assert (table.stat().st_ino, len(table.read_text().splitlines())) == (inode, 4)


def test_the_working_folder_stays(run, saved, source_folder, monkeypatch):
    Path("here").mkdir()
    monkeypatch.chdir("here")
    for flags in ((), ("--overwrite",)):
        run("train", saved, source_folder, "-o", ".", "--epochs", 0, *flags)
        assert sorted(os.listdir()) == MODEL_FILES


def test_a_folder_cut_off_while_it_is_filled_is_never_a_mixture(model, saved, monkeypatch):
    monkeypatch.chdir(saved)
    other = configure(tiny(num_classes=3), classes=["a", "b", "c"])
    replace = Path.replace

    def die_at_the_config(source, target):
        if target.name == "config.json":
            raise KeyboardInterrupt
        return replace(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", die_at_the_config)
        with pytest.raises(KeyboardInterrupt):
            save(other, saved, overwrite=True)
    with pytest.raises(ZooError, match=r"config\.json"):
        load(saved)
    assert same_weights(load(save(model, saved, overwrite=True)), model)
    assert sorted(os.listdir()) == MODEL_FILES


@pytest.mark.parametrize("in_place", [False, True])
def test_a_replaced_model_keeps_its_permissions(model, saved, monkeypatch, in_place):
    (saved / "model.safetensors").chmod(0o600)
    (saved / "config.json").chmod(0o640)
    saved.chmod(0o750)
    monkeypatch.chdir(saved if in_place else saved.parent)
    model.examiner = {"weight": torch.ones(1)}
    save(model, saved, overwrite=True)
    names = "model.safetensors", "examiner.safetensors", "config.json", "."
    modes = [stat.S_IMODE((saved / name).stat().st_mode) for name in names]
    assert modes == [0o600, 0o600, 0o640, 0o750]


def test_adapting_again_keeps_the_earlier_records(model, few, target_folder, tmp_path):
    first = adapt(model, few, method="shot", epochs=0, check=target_folder).adaptation
    folder = save(model, tmp_path / "first")
    config = json.loads((folder / "config.json").read_text())
    del config["arfnet_zoo"]["adaptation"]["earlier"]  # As the first format has it.
    (folder / "config.json").write_text(json.dumps(config))
    model = load(folder)
    for seed in (1, 2):
        adapt(model, few, method="shot", epochs=0, seed=seed, report=tmp_path / "r.html")
    record = load(save(model, tmp_path / "third")).adaptation
    assert [past.settings["seed"] for past in record.history] == [0, 1, 2]
    assert record.earlier[0] == first
    accuracy = f"{first.check['after']:.1%}"
    assert accuracy in str(record)
    assert accuracy in (tmp_path / "third" / "README.md").read_text()
    assert accuracy in (tmp_path / "r.html").read_text()


@pytest.mark.parametrize("wrap", [compiled, torch.nn.DataParallel])
def test_the_record_reaches_a_wrapped_model(model, few, wrap):
    wrapper = wrap(adapt(model, few, method="shot", epochs=0))
    assert adapt(wrapper, few, method="shot", epochs=0) is wrapper
    assert wrapper.adaptation is model.adaptation
    assert len(model.adaptation.earlier) == 1


@pytest.mark.parametrize(
    ("name", "value"),
    [("fc.weight", torch.nan), ("conv1.weight", torch.inf), ("bn1.running_var", torch.nan)],
)
def test_weights_that_are_not_numbers_are_refused(model, few, tmp_path, name, value):
    model.state_dict()[name].view(-1)[0] = value
    for job, place in ((save, tmp_path / "out"), (export, tmp_path / "out"), (adapt, few)):
        with pytest.raises(ZooError, match=f"NaN.*{name}"):
            job(model, place)
    with pytest.raises(ZooError, match="NaN"):
        predict(model, few)
    assert os.listdir(tmp_path) == ["few"]


@given(st.text(st.characters(max_codepoint=0x2070) | st.characters(categories=["Cs", "Cc"])))
def test_printable_text_holds_no_control_character(text):
    assert not {unicodedata.category(character) for character in printable(text)} & {"Cc", "Cs"}
    assert printable_lines(text).count("\n") == text.count("\n")
    assert not text.isprintable() or printable(text) == text


def test_escape_codes_do_not_reach_the_terminal(run, model, few, caplog, monkeypatch):
    names = [f"{letter}{ESCAPE}" for letter in "abc"]
    config = save(model, "odd") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"label_names": names}))
    for name, path in zip(names, sorted(few.iterdir()), strict=True):
        (few / name).mkdir()
        path.rename(few / name / f"{name}.png")
    (few / names[0] / f"damaged{ESCAPE}.png").write_text("no image")
    # A pipe gets the true paths.
    assert f"{names[0]}.png" in run("predict", "odd", few)
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    shown = [
        run("predict", "odd", few),
        run("evaluate", "odd", few),
        run("adapt", "odd", few, "-o", "out", "--no-report", *QUICK),
        run("list", f"--{ESCAPE}", status=2),
        str(load("out").adaptation),
        caplog.text,
    ]
    for text in shown:
        assert r"\x1b]0;title\x07\x9b2J" in text
        assert not set(text) & set("\x1b\x07\x9b")
