"""Comparing two models, on labels that neither has learned from."""

import copy
import json
import shutil

import numpy as np
import pytest
from PIL import Image
from scipy.stats import binom

from arfnet_zoo import ZooError, configure, evaluate, export, load, predict, save, train
from arfnet_zoo.cli import main
from arfnet_zoo.data.reader import content_digest
from arfnet_zoo.hub.saving import write_folder
from arfnet_zoo.inference.evaluating import score
from arfnet_zoo.inference.verdict import sign_test
from arfnet_zoo.models.learned import Learned, remember, unlearned


@pytest.fixture
def truth(source_folder):
    return {path: path.parent.name for path in sorted(source_folder.glob("*/*"))[::3]}


@pytest.fixture
def confused(model):
    """It takes green for red and red for green."""
    return configure(copy.deepcopy(model), classes=["Blue", "Red", "Green"])


@pytest.mark.parametrize("count", [*range(21), 32, 100])
def test_each_false_verdict_comes_at_most_one_time_in_twenty(count):
    verdicts = np.array([sign_test(helped, count - helped) for helped in range(count + 1)])
    chances = binom.pmf(range(count + 1), count, 0.5)
    better = chances[verdicts == "better"].sum()
    assert better == pytest.approx(chances[verdicts == "worse"].sum())
    assert better <= 0.05
    assert better + chances[verdicts == "unclear"][-1] > 0.05  # No bolder test would do.


def test_a_verdict(model, confused, truth):
    result = evaluate(model, truth, against=confused)
    assert (result.verdict, result.helped, result.harmed) == ("better", 16, 0)
    assert (result.accuracy, result.against_accuracy, result.is_audit) == (1, 1 / 3, False)
    assert result.interval == pytest.approx((24 / (24 + 1.96**2), 1), abs=1e-4)
    reverse = evaluate(confused, truth, against=model)
    assert (reverse.verdict, reverse.helped, reverse.harmed) == ("worse", 0, 16)
    assert reverse.per_class == {"Blue": 1, "Green": 0, "Red": 0}
    assert reverse.confusion == {"Blue": {"Blue": 8}, "Green": {"Red": 8}, "Red": {"Green": 8}}
    assert "'Green' as 'Red' (8)" in str(reverse)
    assert evaluate(model, truth, against=model).verdict == "unclear"
    assert evaluate(model, truth).verdict is None
    with pytest.raises(ZooError, match="other model's classes"):
        evaluate(model, truth, against=configure(confused, classes="x,y,z"))


def test_copies_of_a_picture_are_one_piece_of_evidence(model, confused, source_folder, tmp_path):
    copies = [shutil.copy(source_folder / "red/red-0.png", tmp_path / f"{n}.png") for n in range(9)]
    result = evaluate(model, dict.fromkeys(copies, "red"), against=confused)
    assert (result.images, result.helped, result.verdict) == (9, 1, "unclear")


def test_an_audit_gives_no_accuracy(run, saved, confused, truth, tmp_path, capsys):
    rows = "".join(f"{path},{name}\n" for path, name in truth.items() if name != "blue")
    (tmp_path / "audit.csv").write_text(rows)
    other = save(confused, "confused")
    printed = run("evaluate", saved, "audit.csv", "--against", other)
    assert "Verdict: better" in printed
    assert "%" not in printed
    with pytest.raises(SystemExit, match="3"):
        main(["evaluate", str(other), "audit.csv", "--against", str(saved), "--json"])
    result = json.loads(capsys.readouterr().out)
    expected = {"verdict": "worse", "harmed": 16, "is_audit": True, "accuracy": None}
    assert result.items() >= expected.items()


def test_learned_labels_never_count(model, confused, truth, tmp_path):
    first, second, third, *rest = truth
    remember(model, [first])
    remember(model, [second])
    remember(confused, [third])
    Image.open(first).save(renamed := tmp_path / "renamed.bmp")
    (damaged := tmp_path / "damaged.png").write_text("no picture")
    truth |= {renamed: "blue", damaged: "red", rest[0]: None}
    assert list(unlearned(model, truth)) == [third, *rest, damaged]
    result = score(model, truth, against=confused)
    assert (result.images, result.left_out, result.none_of_these, result.skipped) == (20, 4, 1, 1)
    assert "Left out 4 images that a model learned from" in str(result)
    assert evaluate(model, [(np.array(Image.open(p)), 0) for p in (first, third)]).left_out == 1
    with pytest.raises(ZooError, match=r"No labelled image is left.*learned from 1"):
        score(model, {first: "blue"})
    with pytest.raises(ZooError, match="No image has a label"):
        evaluate(model, {first: ""})


def test_hashes_are_saved_but_not_published_or_exported(model, confused, truth, tmp_path):
    assert not Learned(model)  # It came from `train`.
    some = list(truth)[:5]
    remember(model, some)
    remember(confused, some)
    hashes = Learned(model).hashes
    assert hashes.isdisjoint({*Learned(confused).hashes, *map(content_digest, some)})
    loaded = load(save(model, tmp_path / "saved"))
    assert score(loaded, truth).left_out == 5
    assert score(train(loaded, truth, epochs=0), truth).left_out == 5
    write_folder(model, tmp_path / "published", hub_id="owner/name")
    graph = export(model, tmp_path / "model.onnx").path
    for file in graph, *(tmp_path / "published").iterdir():
        content = file.read_bytes()
        assert not any(h in content or h.hex().encode() in content for h in hashes)
    assert not Learned(load(tmp_path / "published"))
    assert not Learned(load(graph))


def test_notebooks_show_names_as_text(model, truth):
    configure(model, classes=["<b>", "green", "red"])
    pairs = [(path, ["blue", "green", "red"].index(name)) for path, name in truth.items()]
    for result in predict(model, truth), evaluate(model, pairs, against=model):
        page = result._repr_html_()
        assert "<td>&lt;b&gt;</td>" in page
        assert "<b>" not in page
    assert "The first 20 of 24" in predict(model, truth)._repr_html_()
