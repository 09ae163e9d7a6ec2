"""A folder and an export that commit 8fd7762 wrote give the scores that they gave then."""

import json
from pathlib import Path

import pytest

from arfnet_zoo import load, predict, save

FILES = Path(__file__).parent / "fixtures/format_1"


@pytest.mark.parametrize("name", ["model", "model.onnx"])
def test_predictions_are_unchanged(name, monkeypatch):
    monkeypatch.setenv("ARFNET_ZOO_PRECISION", "fp32")
    expected = json.loads((FILES / "scores.json").read_bytes())[name]
    scores = {p.path.name: dict(p.top) for p in predict(load(FILES / name), FILES / "images")}
    assert scores == {image: pytest.approx(top, abs=1e-4) for image, top in expected.items()}
    assert predict(load(FILES / name), FILES / "images")[0].unfamiliar is None


def test_the_adaptation_record_is_read_and_saved_again(tmp_path):
    model = load(FILES / "model")
    record = model.adaptation
    assert (record.method, record.images, record.kept_source) == ("shot", 72, False)
    assert record.check["images"] == 72
    assert load(save(model, tmp_path / "again")).adaptation == record
