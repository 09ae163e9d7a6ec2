"""The docs' samples run as written, on toy models and without the guides, and really adapt."""

import re
import shlex
import subprocess
from pathlib import Path

import pytest
import timm
import torch
from live_server import serving
from PIL import Image
from toys import CLASSES, SIDE, fill_in, tiny, write_domain

import arfnet_zoo
from arfnet_zoo import adapt, configure, evaluate, load, save, train
from arfnet_zoo.adaptation.auto import Auto

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def samples(page, language):
    return "".join(re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL))


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Auto, "default_guides", ())
    write_domain(tmp_path / "labelled", shifted=0)


@pytest.mark.usefixtures("online")
@pytest.mark.parametrize("page", [p for p in PAGES if samples(p, "python")], ids=lambda p: p.name)
def test_python_samples(page, model, monkeypatch):
    code, target, gains = samples(page, "python"), write_domain(Path("new_photos"), shifted=1), []

    def measured(model, *arguments, **options):
        before = evaluate(model, target).accuracy
        gains.append(evaluate(adapt(model, *arguments, **options), target).accuracy - before)
        return model

    if "adapt(" in code:
        save(model, "source")
        monkeypatch.setattr(arfnet_zoo, "load", lambda x: tiny() if x == "arfnet50" else load(x))
        monkeypatch.setattr(arfnet_zoo, "adapt", measured)
    exec(code, {})
    assert gains[0] > 0.05 if "adapt(" in code else list(Path().glob("*/model.safetensors"))


@pytest.mark.usefixtures("online")
def test_the_walkthrough(run, tmp_path):
    target = write_domain(Path("new_photos"), shifted=1.5)
    own = configure(timm.create_model("resnet18", pretrained=True), input_size=SIDE)
    torch.save(train(own, "labelled", epochs=0).state_dict(), "best.pth")
    Path("classes.txt").write_text("\n".join(CLASSES))
    Image.open(target / "blue/blue-0.png").save("photo.jpg")
    *steps, serve, request = samples(ROOT / "docs/walkthrough.md", "sh").splitlines()
    said = {}
    for _, verb, *arguments in map(shlex.split, steps):
        said[verb] = run(verb, *arguments, *["--input-size", SIDE] * (verb == "import"))
        if verb == "suggest":
            fill_in(arguments[arguments.index("-o") + 1])
    assert "better" in said["evaluate"]
    before, after = (evaluate(load(name), target).accuracy for name in ("source", "student.onnx"))
    assert after > before + 0.1
    with serving(tmp_path, *shlex.split(serve)[2:]) as server:
        request = request.replace("http://127.0.0.1:8000", server.url)
        assert b'"label":"blue"' in subprocess.check_output(shlex.split(request))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
        assert (page.parent / target).exists(), target
