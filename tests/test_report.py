"""What the report says, in a real browser."""

import csv
import os
import shlex
from datetime import date
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from browsing import browser, overflows, page  # noqa: F401
from playwright.sync_api import expect
from toys import write_domain
from typer.main import get_command

from arfnet_zoo.cli import app
from arfnet_zoo.data.images import read_images
from arfnet_zoo.engine.network import Network
from arfnet_zoo.models.metadata import preprocessing_of
from arfnet_zoo.models.record import Adaptation
from arfnet_zoo.report import Subject, advise, write_report
from arfnet_zoo.system.runtime import Runtime

# ruff: noqa: F811

NAMES = ["=sum(1)", "Pseudopseudohypoparathyroidism", "immature_granulocyte_grün"]
FELL = {"images": 15, "before": 13 / 15, "after": 1 / 15, "helped": 0, "harmed": 12, "left_out": 0}
WORDS_THAT_BREAK = """() => [...document.querySelectorAll(".name")]
    .flatMap((name) => [...name.childNodes].filter((node) => node.data))
    .filter((word) => {
        const range = new Range();
        range.selectNode(word);
        return range.getClientRects().length > 1;
    }).map((word) => word.data)"""


@pytest.fixture
def show(page, model, tmp_path):
    """Open a report on 60 images, given each model's labels for them in name order."""
    folder = write_domain(tmp_path / "my images", shifted=0, counts=(20, 20, 20))
    images = read_images(folder, preprocessing_of(model))
    network = Network(model, images.preprocessing, Runtime.detect())
    order = [sorted(images.paths).index(path) for path in images.paths]

    def open_report(before, after, **facts):
        noise = torch.rand(60, 3, generator=torch.Generator().manual_seed(0))
        sides = [
            (network, 4 * F.one_hot(torch.tensor(x)[order], 3) + noise) for x in (before, after)
        ]
        record = Adaptation("auto", 60, 1, 0, False, {}, **facts)
        subject = Subject("the source", folder, "out")
        write_report(tmp_path / "r.html", record, images, NAMES, *sides, subject)
        page.goto((tmp_path / "r.html").as_uri())
        return folder

    return open_report


def test_a_fall_is_the_first_thing_said(page, show):
    page.set_viewport_size({"width": 375, "height": 667})
    folder = show(
        [0] * 20 + [1] * 30 + [2] * 10,
        [2] * 46 + [1] * 4 + [2] * 10,
        check=FELL | {"verdict": "worse"},
    )
    expect(page.locator("h1")).to_contain_text("worse, so your original model was kept")
    expect(page.locator("pre")).to_be_in_viewport()
    assert shlex.split(page.inner_text("pre"))[:4] == ["arfnet-zoo", "review", "out", str(folder)]
    expect(page.locator("dd")).to_have_text(
        ["the source", f"60 images in {folder}", "out", str(date.today())]
    )
    expect(page.locator(".facts")).to_contain_text("86.7% → 6.7%")
    expect(page.locator(".losses")).to_have_text(
        [
            f"1 class would have vanished: {NAMES[0]} (20 → 0).",
            f"1 class would have shrunk: {NAMES[1]} (30 → 4).",
        ]
    )
    expect(page.locator("#plot-key li")).to_have_text(NAMES[::-1])
    for width in (375, 700, 1280):
        page.set_viewport_size({"width": width, "height": 667})
        assert not overflows(page)
        assert page.evaluate(WORDS_THAT_BREAK) == []

    with page.expect_download() as download:
        page.get_by_text("Download all 46 changed images").click()
    rows = list(csv.reader(Path(download.value.path()).read_text("utf-8-sig").splitlines()))
    assert rows[:2] == [["path", "before", "after"], ["blue/blue-0.png", "'=sum(1)", NAMES[2]]]
    assert len(rows) == 47
    assert all((folder / row[0]).is_file() for row in rows[1:])


def test_an_audit_gives_counts_and_no_accuracy(page, show):
    check = {"images": 1, "before": None, "after": None, "helped": 1, "harmed": 0, "left_out": 0}
    show([0] * 60, [1] + [0] * 59, check=check, labels=1)
    text = page.inner_text("body")
    for phrase in ("1 label,", "1 checked image on", "the 1 changed image as", "image was skipped"):
        assert phrase in text
    assert "%" not in text


@pytest.mark.skipif(os.name == "nt", reason="Windows quotes in another way")
@pytest.mark.parametrize("verdict", ["better", "worse", "unclear", "unmeasured", "unchanged"])
@pytest.mark.parametrize("more", [(), ("--questions=64",)])
def test_the_next_commands_are_ones_that_parse(verdict, more):
    folder = Path("it's $(here); really")
    for _, line in advise(verdict, Subject("a b", folder, "-out", "-x,y z", more)).steps:
        _, verb, *arguments = shlex.split(line)
        parsed = get_command(app).commands[verb].make_context(verb, [*arguments]).params
        assert parsed["model"] == ("a b" if more and verb == "review" else "./-out")
        assert verb == "evaluate" or str(folder) in arguments
