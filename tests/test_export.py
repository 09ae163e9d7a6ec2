"""ONNX files, in float and int8."""

import json
import os
import shutil
from importlib import import_module
from pathlib import Path

import onnx
import onnxruntime
import pytest
import torch
from onnx.numpy_helper import to_array
from toys import SIDE, python, write_domain

from arfnet_zoo import ZooError, adapt, evaluate, export, load, predict, save, train
from arfnet_zoo.exporting import quantising


def test_the_file_stands_alone_with_any_batch(exported, model):
    session = onnxruntime.InferenceSession(exported)
    for count in (1, 5):
        batch = torch.randn(count, 3, SIDE, SIDE, generator=torch.Generator().manual_seed(count))
        (logits,) = session.run(None, {"images": batch.numpy()})
        torch.testing.assert_close(torch.from_numpy(logits), model(batch), atol=1e-3, rtol=1e-3)
    facts = json.loads(session.get_modelmeta().custom_metadata_map["arfnet_zoo"])
    assert facts["label_names"] == ["blue", "green", "red"]
    assert facts["preprocessing"]["input_size"] == [3, SIDE, SIDE]
    assert list(exported.parent.iterdir()) == [exported]


def test_the_file_holds_no_path(exported):
    assert b"site-packages" not in exported.read_bytes()
    assert str(Path(__file__).parents[1]).encode() not in exported.read_bytes()


def test_it_predicts_as_the_model_does(
    run, exported, model, source_folder, target_folder, monkeypatch
):
    monkeypatch.setenv("ARFNET_ZOO_PRECISION", "fp32")
    ours, theirs = predict(load(exported), target_folder), predict(model, target_folder)
    assert [p.label for p in ours] == [p.label for p in theirs]
    assert [p.score for p in ours] == pytest.approx([p.score for p in theirs], abs=1e-3)
    assert [p.unfamiliar for p in ours] == [p.unfamiliar for p in theirs]
    assert (
        sum(p.unfamiliar for p in theirs)
        > 36
        > 7
        > evaluate(load(exported), source_folder).unfamiliar
    )
    measured = json.loads(run("evaluate", exported, target_folder, "--json"))
    assert measured["accuracy"] == evaluate(model, target_folder).accuracy
    assert len(run("predict", exported, target_folder).splitlines()) == 73


@pytest.mark.parametrize(
    ("name", "operation"), [("arfnet50", "QuantizeLinear"), ("arfnet_clip_b32", "MatMulInteger")]
)
def test_int8(run, trained, source_folder, stray_folder, name, operation):
    save(trained(name), "source")
    folder = write_domain(Path("many"), shifted=0, counts=(50, 50, 50))
    printed = run("export", "source", "-o", "small.onnx", "--int8", folder)
    assert "100.0% of 100 images" in printed
    # Pairs of products of larger weights overflow 16 bits on x86 without VNNI.
    stored = onnx.load("small.onnx").graph.initializer
    computed = [to_array(w) for w in stored if w.name.endswith("_quantized")]
    assert max(abs(w.astype(int)).max() for w in computed if w.dtype == "int8") <= 64
    assert operation in {node.op_type for node in onnx.load("small.onnx").graph.node}
    result = evaluate(load("small.onnx"), source_folder, unknowns=stray_folder)
    assert (result.accuracy, result.caught) == (1, 12)
    assert result.unfamiliar <= 7
    assert [output.name for output in onnx.load("small.onnx").graph.output] == ["logits"]


def test_few_images_prove_int8_weights_but_not_arithmetic(trained, source_folder, tmp_path):
    done = export(trained("resnet18"), tmp_path / "small.onnx", int8=source_folder)
    assert (done.agreement, done.checked, done.arithmetic) == (1, 48, "fp32")
    assert done.path.stat().st_size < 3 * sum(p.numel() for p in trained("resnet18").parameters())
    assert evaluate(load(done.path), source_folder).accuracy == 1


def test_the_example_needs_no_torch(exported, target_folder, tmp_path):
    for name in ("numpy", "onnxruntime", "PIL"):
        package = Path(import_module(name).__file__).parent
        for folder in (package, *package.parent.glob("*.libs")):
            if not (tmp_path / folder.name).exists():
                (tmp_path / folder.name).symlink_to(folder)
    example = Path(__file__).parents[1] / "examples/run_export.py"
    expected = predict(load(exported), target_folder)
    alone = os.environ | {"PYTHONPATH": str(tmp_path)}  # -S hides the installed packages.
    printed = python("-S", example, exported, *(p.path for p in expected), env=alone)
    assert printed.splitlines() == [f"{p.path} {p.label}" for p in expected]


def test_the_averages_can_be_left_out(run, saved, stray_folder):
    run("export", saved, "-o", "bare.onnx", "--no-averages")
    assert [entry.key for entry in onnx.load("bare.onnx").metadata_props] == ["arfnet_zoo"]
    assert predict(load("bare.onnx"), stray_folder)[0].unfamiliar is None


def test_int8_that_falls_short_is_not_written(model, source_folder, tmp_path, monkeypatch):
    def spoil(proto, *_):
        (weight,) = (w for w in proto.graph.initializer if w.name == "model.fc.weight")
        flipped = to_array(weight)[::-1]
        weight.CopyFrom(onnx.numpy_helper.from_array(flipped, weight.name))
        return proto

    monkeypatch.setattr(quantising, "with_small_weights", spoil)
    (tmp_path / "old.onnx").write_text("earlier")
    with pytest.raises(ZooError, match=r"short of 98\.0%"):
        export(model, tmp_path / "old.onnx", int8=source_folder, overwrite=True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_copies_of_one_image_do_not_count_for_int8(model, source_folder, tmp_path):
    for number in range(30):
        shutil.copy(source_folder / "red/red-0.png", tmp_path / f"{number}.png")
    with pytest.raises(ZooError, match="1 different readable"):
        export(model, tmp_path / "out.onnx", int8=tmp_path)


def test_outputs_are_checked_first(run, saved, exported):
    Path("weights.pt").write_text("precious")
    assert "--overwrite" in run("export", saved, "-o", exported, status=1)
    assert "the input" in run("export", saved, "-o", saved / "config.json", "--overwrite", status=1)
    assert "not an export" in run("export", saved, "-o", "weights.pt", "--overwrite", status=1)


def test_an_export_can_only_predict(exported, source_folder, tmp_path):
    model = load(exported)
    for job, argument in ((adapt, source_folder), (train, source_folder), (save, tmp_path / "a")):
        with pytest.raises(ZooError, match="can only predict"):
            job(model, argument)


def test_a_truncated_export_is_refused(exported, tmp_path):
    (tmp_path / "cut.onnx").write_bytes(exported.read_bytes()[:5000])
    with pytest.raises(ZooError, match="damaged"):
        load(tmp_path / "cut.onnx")
