"""The Python samples in the README and the docs run as written."""

import re
from pathlib import Path

import pytest
from toys import write_domain

ROOT = Path(__file__).parents[1]
SAMPLE = re.compile(r"```python\n(.*?)```", re.DOTALL)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.usefixtures("online")
@pytest.mark.parametrize(
    "page", [p for p in PAGES if SAMPLE.search(p.read_text("utf-8"))], ids=lambda page: page.name
)
def test_samples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_domain(tmp_path / "labelled", shifted=0, counts=(3, 3, 3))
    write_domain(tmp_path / "new_photos", shifted=1, counts=(3, 3, 3))
    exec("\n".join(SAMPLE.findall(page.read_text("utf-8"))), {})
    assert list(tmp_path.glob("*/model.safetensors"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
        assert (page.parent / target).exists(), target
