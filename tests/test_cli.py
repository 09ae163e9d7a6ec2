"""The commands, the report and the examples."""

import csv
import io
import json
import re
import shutil
from pathlib import Path

import pytest
from safetensors.torch import save_file
from toys import SHIFT, python, write_domain

from arfnet_zoo import adapt, class_names, configure, load, save
from arfnet_zoo.models.catalogue import pretrained_configs

EXAMPLES = Path(__file__).parents[1] / "examples"


def test_the_main_job(run, saved, source_folder, target_folder):
    assert "3 classes" in run("train", saved, source_folder, "-o", "trained", "--epochs", 0)
    before = json.loads(run("evaluate", "trained", target_folder, "--json"))["accuracy"]
    summary = run(
        "adapt", "trained", target_folder, "-o", "out", "--guides", "none", "--check", target_folder
    )
    assert f"{before:.1%} before" in summary
    assert Path("out.report.html").is_file()
    assert run("predict", "out", target_folder, "-o", "out.csv") == ""
    rows = list(csv.DictReader(Path("out.csv").read_text().splitlines()))
    assert list(rows[0]) == ["path", "label", "score"]
    after = sum(Path(row["path"]).parent.name == row["label"] for row in rows) / 72
    assert after > before
    assert f"Accuracy {after:.1%} on 72" in run("evaluate", "out", target_folder)


def test_flags_reach_the_method(run, saved, target_folder):
    flags = "--method cin --epochs 1 --seed 3 --freeze 2 --set ac_weight=0 --set relabel=true"
    run(
        "adapt",
        saved,
        target_folder,
        "-o",
        "out",
        "--classes",
        "a,b,c",
        "--no-report",
        *flags.split(),
    )
    model = load("out")
    chosen = {"epochs": 1, "seed": 3, "freeze": 2, "ac_weight": 0, "relabel": True}
    assert model.adaptation.settings.items() >= chosen.items()
    assert class_names(model) == ["a", "b", "c"]
    assert not Path("out.report.html").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("adapt source-model missing -o out", "'missing' does not exist"),
        ("adapt source-model missing -o source-model --overwrite", "the input"),
        ("adapt source-model missing -o . --overwrite", "other files"),
        ("adapt source-model missing -o out --set speed=1", "no option 'speed'"),
        ("adapt source-model missing -o mine", "is not a report"),
        ("train arfnet5 missing -o out", "did you mean"),
        ("predict source-model missing -o mine.report.html", "--overwrite"),
        ("predict source-model missing -o source-model/config.json --overwrite", "the input"),
        ("predict source-model missing -o photo.jpg --overwrite", "an image's name"),
        ("publish source-model toy", "owner/name"),
    ],
)
def test_mistakes_end_with_one_line(run, saved, arguments, message):
    Path("mine.report.html").write_text("my own page")
    (line,) = run(*arguments.split(), status=1).splitlines()
    assert message in line
    assert not Path("out").exists()


def test_usage_mistakes_end_with_one_line(run):
    (line,) = run("adapt", "--fast", status=2).splitlines()
    assert "--fast" in line


def test_list_shows_every_model():
    listed = python("-m", "arfnet_zoo", "list")
    assert all(name in listed for name in pretrained_configs())


def test_the_csv_keeps_names_as_text(run, model, target_folder):
    save(configure(model, classes=["=1+1", "@x", "-y"]), "odd")
    names = ["=cmd().png", 'é, "写真".png']
    for name in names:
        shutil.copy(next(target_folder.glob("red/*")), name)
    printed = run("predict", "odd", *names)
    run("predict", "odd", *names, "-o", "out.csv")
    assert Path("out.csv").read_bytes().decode() == "\ufeff" + printed
    rows = [row[:2] for row in csv.reader(io.StringIO(printed))]
    assert rows[1:] == [["./=cmd().png", "'-y"], [names[1], "'-y"]]


@pytest.mark.parametrize("name", ["arfnet50", "arfnet_vit_b16", "convnext_atto"])
def test_the_report_is_self_contained_and_keeps_names_as_text(trained, tmp_path, name):
    folder = write_domain(tmp_path / "images", shifted=SHIFT[name])
    for path in list(folder.glob("*/*")):
        path.rename(folder / f"<u>{path.name}")
    classes = ["<script>alert(1)</script>", '" onload="x', "c"]
    adapt(trained(name), folder, guides=(), classes=classes, report=tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text()
    for heading in ("groups the images", "Where the model looks", "label changed", "least certain"):
        assert heading in page
    assert "&lt;script&gt;" in page
    assert "&lt;u&gt;" in page
    assert not re.search('<script|<u>|" onload|(src|href)="(?!data:)', page)


@pytest.mark.usefixtures("online")
def test_the_demo_gains_with_and_without_labels(run):
    source, unaided, taught = map(float, re.findall(r"  with .*: +([\d.]+)%", run("demo")))
    assert unaided >= source + 5
    assert taught >= 90


@pytest.mark.usefixtures("online")
def test_examples(tmp_path):
    source = write_domain(tmp_path / "source", shifted=False, counts=(6, 6, 6))
    target = write_domain(tmp_path / "target", shifted=True, counts=(6, 6, 6))
    printed = python(EXAMPLES / "adapt_folder.py", source, target, tmp_path / "adapted")
    assert "red-0.png red" in printed
    printed = python(EXAMPLES / "from_class_names.py", source, "blue", "green", "red")
    assert "green-0.png green" in printed

    theirs = load("resnet18.a1_in1k")
    theirs.reset_classifier(3)
    save_file(theirs.state_dict(), tmp_path / "theirs.safetensors")
    python(EXAMPLES / "own_model.py", tmp_path / "theirs.safetensors", target, tmp_path / "own")
    model = load(tmp_path / "own")
    assert class_names(model) == ["blue", "green", "red"]
    assert (model.pretrained_cfg["input_size"], model.adaptation.images) == ((3, 128, 128), 18)


def test_starting_a_command_imports_no_slow_library_that_timm_does_not():
    script = (
        "import sys, timm; before = set(sys.modules); import arfnet_zoo.cli;"
        "print(*set(sys.modules) - before)"
    )
    loaded = set(python("-c", script).split())
    slow = {"fastapi", "matplotlib", "onnx", "onnxruntime", "open_clip", "pydantic", "sklearn"}
    assert "typer" in loaded
    assert not loaded & {*slow, "scipy.sparse", "scipy.stats"}
