"""The review's loop, files and routes."""

import io
import shutil
import socket
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scripted_review import served, start
from toys import CLASSES, write_domain

from arfnet_zoo.data.labels import read_labels, set_answer
from arfnet_zoo.review.loop import OutOfTurnError
from arfnet_zoo.system.errors import ZooError


@pytest.fixture
def folder(tmp_path):
    return write_domain(tmp_path / "images", shifted=0, counts=(4, 4, 4))


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def asked(review):
    return review.state()["question"]["image"]


def answer_all(review, label="red"):
    """Answer until the pause, and return the images that were asked about."""
    paths = []
    while review.state()["question"]:
        paths.append(review.study.paths[asked(review)])
        review.answer(asked(review), label)
    return paths


def proceed(review):
    review.proceed(review.state()["phase"])
    return review.work(0)


def test_audited_images_are_never_learned_from(folder, out):
    review = start(folder, out, 3, 2)
    taught = answer_all(review)
    proceed(review)
    assert review.state()["question"]["likeliest"] == []
    audited = review.study.paths[asked(review)]
    review.answer(asked(review), "blue")
    set_answer(f"{out}.labels.csv", audited, "blue")

    review = start(folder, out)
    review.work(0)
    assert review.study.learned == [dict.fromkeys(taught, "red")]
    (last,) = answer_all(review)
    assert proceed(review)
    assert review.study.tested == [{audited: "blue", last: "red"}]


def test_an_audit_is_tested_once(folder, out):
    review = start(folder, out, 2, 3)
    answer_all(review)
    proceed(review)
    with pytest.raises(OutOfTurnError):  # Not back into the teaching.
        review.undo(1)
    review.skip(asked(review))
    with pytest.raises(OutOfTurnError):  # Not before its last answer.
        review.proceed("audited")
    audited = answer_all(review)
    last = review.state()["last"]["image"]
    assert proceed(review)
    with pytest.raises(OutOfTurnError):
        review.undo(last)
    with pytest.raises(ZooError, match="fixed at 3"):
        start(folder, out, audit=6)

    again = start(folder, out)
    again.work(0)
    assert again.state()["question"] is again.state()["last"] is None
    assert again.work(0)
    assert again.study.tested == review.study.tested == [dict.fromkeys(audited, "red")]


def test_more_teaching_is_tested_on_fresh_images(folder, out):
    seen = []
    for questions in (2, 4):
        review = start(folder, out, questions, 3)
        seen += answer_all(review)
        proceed(review)
        seen += (audited := answer_all(review))
        assert proceed(review)
        assert len(review.study.learned[0]) == questions
        assert list(review.study.tested[0]) == audited
    assert len(seen) == len(set(seen)) == 10


def test_a_folder_that_runs_out_is_saved_without_an_audit(folder, out):
    review = start(folder, out)
    assert len(answer_all(review, None)) == 12
    proceed(review)
    assert review.work(0)
    assert review.study.tested == [{}]


@given(st.lists(st.sampled_from(["red", "blue", None, "skip", "undo", "restart"]), max_size=14))
def test_the_file_always_holds_the_answers(folder, tmp_path_factory, actions):
    out = tmp_path_factory.mktemp("review") / "out"
    review, expected, file = start(folder, out, 5), {}, Path(f"{out}.labels.csv")
    for action in ["red", *actions]:
        state = review.state()
        if action == "restart":
            review = start(folder, out)
            assert review.state()["question"] == state["question"]
        elif action == "undo" and state["last"]:
            review.undo(image := state["last"]["image"])
            expected.pop(review.study.paths[image], None)
            assert asked(review) == image
        elif action == "skip" and state["question"]:
            review.skip(asked(review))
        elif action not in ("skip", "undo") and state["question"]:
            expected[review.study.paths[asked(review)]] = action
            review.answer(asked(review), action)
        assert read_labels(file, list(CLASSES)) == expected
        assert review.state()["done"] == len(expected) <= 5


def test_a_moved_project_carries_on(folder, out, tmp_path_factory):
    review = start(folder, out, 2, 2)
    answer_all(review)
    proceed(review)
    review.answer(asked(review), "red")
    moved = Path(shutil.move(out.parent, tmp_path_factory.mktemp("elsewhere")))
    again = start(moved / folder.name, moved / out.name)
    again.work(0)
    assert again.state() == review.state()


def test_answers_about_another_folder_are_refused(folder, out):
    answer_all(start(folder, out, 1))
    with pytest.raises(ZooError, match="not among the images"):
        start(folder / "red", out)


def test_only_the_link_opens_the_folder(folder, out):
    with served(start(folder, out)) as server:
        client = server.client
        assert Image.open(io.BytesIO(client.get("/images/11").content)).format == "JPEG"
        for name, status in (("12", 404), ("-1", 404), ("red-0.png", 422)):
            assert client.get(f"/images/{name}").status_code == status
        for header in ("Host", "Origin"):
            assert client.get("/state", headers={header: "example.com"}).status_code == 403
        assert client.post("/answer", json={"image": 0, "label": "pink"}).status_code == 422
        assert client.post("/answer", json={"image": 1, "label": "red"}).status_code == 409
        client.headers["Authorization"] = "Bearer another"
        for route in ("state", "classes", "images/0"):
            assert client.get(f"/{route}").status_code == 401
        for route in ("answer", "skip", "undo", "proceed"):
            assert client.post(f"/{route}", json={"image": 0, "label": "red"}).status_code == 401
    assert not list(out.parent.glob("out.*.csv"))


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("out/notes.txt", "mine", "holds other files"),
        ("out.report.html", "mine", "is not a report"),
        ("out.review.json", "mine", "is not a review's plan"),
        ("out.labels.csv", "path,label\nimages/red/red-0.png,rde\n", "'rde'"),
        ("out.audit.csv", "a shopping list", "no clear columns"),
    ],
)
def test_outputs_are_checked_before_any_work(run, saved, folder, monkeypatch, name, text, cause):
    monkeypatch.setattr("arfnet_zoo.cli.review.Study", None)
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text)
    assert cause in run("review", saved, folder, "-o", "out", "--overwrite", status=1)
    assert Path(name).read_text() == text


def test_a_model_and_a_port_are_not_taken_over(run, saved, folder):
    shutil.copytree(saved, "out")
    assert "--overwrite" in run("review", saved, folder, "-o", "out", status=1)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert "another --port" in run("review", saved, folder, "-o", "b", "--port", port, status=1)
