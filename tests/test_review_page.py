"""The review in a real browser."""

import signal
import threading
from pathlib import Path

import pytest
from browsing import browser, overflows, page  # noqa: F401
from live_server import launched
from playwright.sync_api import expect
from scripted_review import served, start
from toys import CLASSES, same_weights, write_domain

from arfnet_zoo import load
from arfnet_zoo.data.labels import read_labels
from arfnet_zoo.system.errors import ZooError
from arfnet_zoo.system.outputs import is_report

# ruff: noqa: F811


@pytest.fixture
def folder(tmp_path):
    return write_domain(tmp_path / "images", shifted=0, counts=(4, 4, 4))


def settled(page, heading):
    expect(page.locator("h1")).to_contain_text(heading)
    expect(page.locator("main")).to_have_attribute("aria-busy", "false")


def press(page, key, heading):
    page.keyboard.press(key)
    settled(page, heading)


def answers(file):
    return list(read_labels(file).values())


def answer(page, choose):
    """Click the class that `choose` gives for the image's true class, and return its name."""
    heading, name = page.inner_text("h1"), page.inner_text("figcaption")
    page.locator("#choices button", has_text=choose(name.partition("/")[0])).click()
    expect(page.locator("h1")).not_to_have_text(heading)
    settled(page, "")
    return name


def test_the_whole_loop_survives_a_kill(page, saved, target_folder, tmp_path):
    out, requested = tmp_path / "out", []
    page.on("request", lambda request: requested.append(request.url))
    command = tmp_path, "review", saved, target_folder, "-o", out, "--guides", "none"
    with launched(*command, "--questions", 9, "--audit", 6) as review:
        page.goto(review.url)
        settled(page, "Teach: 1 of 9")
        taught = [answer(page, str) for _ in range(4)]
        review.process.kill()
        review.process.wait()
        page.keyboard.press("1")
        expect(page.locator("#problem")).to_contain_text("run the same command again")
    with launched(*command) as review:
        page.goto(review.url)
        settled(page, "Teach: 5 of 9")
        taught += [answer(page, str) for _ in range(5)]
        press(page, "Enter", "Check: 1 of 6")
        audited = [answer(page, str) for _ in range(6)]
        press(page, "Enter", "The adapted model is better")
        assert review.process.wait(60) == 0
    expect(page.locator("pre")).to_contain_text(f"arfnet-zoo predict {out} {target_folder}")
    assert len({*taught, *audited}) == 15
    for file, names in ((f"{out}.labels.csv", taught), (f"{out}.audit.csv", audited)):
        assert read_labels(file) == {target_folder / n: n.partition("/")[0] for n in names}
    record = load(out).adaptation
    assert (record.verdict, record.labels, record.check["helped"]) == ("better", 9, 6)
    assert is_report(Path(f"{out}.report.html"), record.fingerprint)
    assert all(url.removeprefix("blob:").startswith("http://127.0.0.1:") for url in requested)


def test_wrong_teaching_keeps_the_source(page, saved, source_folder, tmp_path):
    out, wrong = tmp_path / "out", {"blue": "green", "green": "red", "red": "blue"}
    rows = [f"{path},{wrong[path.parent.name]}" for path in source_folder.glob("*/*-[0-3].png")]
    Path(f"{out}.labels.csv").write_text("\n".join(["path,label", *rows]))
    command = tmp_path, "review", saved, source_folder, "-o", out, "--guides", "none"
    with launched(*command, "--questions", 12, "--audit", 5) as review:
        page.goto(review.url)
        settled(page, "Teaching is done, with 12 answers")
        press(page, "Enter", "Check: 1 of 5")
        answer(page, str)
        review.process.send_signal(signal.SIGINT)
        assert review.process.wait(60) == 130
        assert "Traceback" not in review.log.read_text()
    with launched(*command) as review:
        page.goto(review.url)
        settled(page, "Check: 2 of 5")
        for _ in range(4):
            answer(page, str)
        press(page, "Enter", "your original model was kept")
    expect(page.locator("pre")).to_contain_text("--questions=44 --overwrite --guides=none")
    assert load(out).adaptation.verdict == "worse"
    assert same_weights(load(out), load(saved))


def test_keys_undo_and_an_audit_without_hints(page, folder, tmp_path):
    file = tmp_path / "out.labels.csv"
    with served(start(folder, tmp_path / "out", 2, 1)) as server:
        page.goto(server.link)
        settled(page, "Teach: 1 of 2")
        expect(page.locator(".likeliest bdi")).to_have_text("red")
        assert page.evaluate("document.querySelector('#picture img').naturalWidth")
        page.keyboard.down("2")
        settled(page, "Teach: 2 of 2")
        page.keyboard.down("2")  # Held down, it must not answer the next image.
        page.keyboard.up("2")
        page.keyboard.press("s")
        expect(page.locator("figcaption")).to_have_text("blue/blue-2.png")
        press(page, "n", "Teaching is done")
        assert answers(file) == ["green", None]
        press(page, "u", "Teach: 2 of 2")
        expect(page.locator("#last")).to_have_text("Last: skipped")
        assert answers(file) == ["green"]
        press(page, "1", "Teaching is done")
        press(page, "Enter", "Check: 1 of 1")
        expect(page.locator("#choices bdi")).to_have_text(list(CLASSES))
        expect(page.locator(".likeliest")).to_have_count(0)
        expect(page.locator("#question .undo")).to_be_disabled()
        press(page, "3", "The check is done")
        assert not server.delivered.is_set()
        press(page, "Enter", "unclear")
        assert server.delivered.wait(10)
    assert (answers(file), answers(tmp_path / "out.audit.csv")) == (["green", "blue"], ["red"])


def test_a_digit_is_its_own_key_and_a_double_click_answers_once(page, folder, tmp_path):
    with served(start(folder, tmp_path / "out", names="0123456789")) as server:
        page.goto(server.link)
        settled(page, "1 of 32")
        press(page, "7", "2 of 32")
        page.get_by_role("button", name="3").dblclick(delay=200)
        settled(page, "3 of 32")
    assert answers(tmp_path / "out.labels.csv") == ["7", "3"]


def test_a_long_class_list_on_a_phone(page, folder, tmp_path):
    odd = "<img src=x onerror=alert(1)>"
    names = ["sun hat", "Süß_Sun", "sun", *(f"class {n}" for n in range(300)), "x" * 80, odd]
    page.set_viewport_size({"width": 320, "height": 640})
    with served(start(folder, tmp_path / "out", 2, 1, names)) as server:
        page.goto(server.link)
        settled(page, "1 of 2")
        expect(page.locator("#choices bdi")).to_have_text(names[::-1][:5])
        assert not overflows(page)
        press(page, "1", "2 of 2")
        page.keyboard.type("/sun")  # Its letters are also the keys for skip, undo and none.
        expect(page.locator("#choices bdi")).to_have_text(["sun", "sun hat", "Süß_Sun"])
        press(page, "Enter", "Teaching is done")
        press(page, "Enter", "Check")
        expect(page.locator("#choices bdi")).to_have_text(names[:100])
        page.fill("#search", "nothing")
        expect(page.locator("#more")).to_have_text("No class matches.")
    assert answers(tmp_path / "out.labels.csv") == [odd, "sun"]


def test_a_stopped_server_and_an_old_link(page, folder, tmp_path):
    problem = page.locator("#problem")
    with served(start(folder, tmp_path / "out")) as server:
        page.goto(server.url)
        expect(problem).to_contain_text("link is incomplete")
        page.goto(server.link)
        settled(page, "1 of 32")
        press(page, "1", "2 of 32")
    page.keyboard.press("2")
    expect(problem).to_contain_text("has stopped")
    with served(start(folder, tmp_path / "out"), server.address[1], "new-token") as server:
        problem.get_by_role("button").click()
        expect(problem).to_contain_text("out of date")
        page.goto(server.link)
        expect(problem).to_be_hidden()
        press(page, "3", "3 of 32")
    assert answers(tmp_path / "out.labels.csv") == ["blue", "red"]


def test_failures_are_explained_and_lose_nothing(page, folder, tmp_path, monkeypatch):
    def locked(*arguments):
        raise PermissionError(13, "Permission denied")

    def full(*arguments):
        release.wait(60)
        raise ZooError("The disk is full.")

    review, release = start(folder, tmp_path / "out", 2, 1), threading.Event()
    problem = page.locator("#problem")
    review.study.paths[0].unlink()
    with served(review) as server:
        page.goto(server.link)
        expect(page.locator("#picture")).to_contain_text("can no longer be read")
        page.click("#skip")
        expect(page.locator("#picture img")).to_be_visible()
        with monkeypatch.context() as patch:
            patch.setattr("arfnet_zoo.review.ledger.set_answer", locked)
            page.keyboard.press("1")
            expect(problem).to_contain_text("not saved")
        review.answer(1, "red")  # As another tab would.
        press(page, "1", "2 of 2")
        expect(problem).to_contain_text("another tab")
        press(page, "2", "Teaching is done")
        press(page, "Enter", "Check")
        press(page, "1", "The check is done")
        with monkeypatch.context() as patch:
            patch.setattr(review.study, "finish", full)
            press(page, "Enter", "Saving")
            release.set()
            expect(problem).to_contain_text("disk is full")
        expect(page.locator("#pause .undo")).to_be_disabled()
        press(page, "Enter", "unclear")
    assert answers(tmp_path / "out.labels.csv") == ["red", "green"]
