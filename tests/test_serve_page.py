"""The page and the API docs in a real browser, with everything that can go wrong."""

import re
import shutil

import pytest
from arfnet_zoo.serve.app import create_app
from arfnet_zoo.serve.limits import Limits
from live_server import in_thread
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from arfnet_zoo import adapt, configure, load

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="install chromium")

NAMES = ["<img src=x onerror=alert(1)>", "grün", "red"]
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-quic"]
        )


@pytest.fixture
def page(browser):
    with browser.new_context() as context:
        page, errors = context.new_page(), []
        page.on("pageerror", lambda error: errors.append(error))
        yield page
        assert not errors


@pytest.fixture(scope="module")
def adapted(trained, target_folder):
    return configure(adapt(trained(), target_folder, guides=()), classes=NAMES)


@pytest.fixture(scope="module")
def server(trained, adapted):
    models, limits = {"source": trained(), "adapted": adapted}, Limits(megabytes=1, pixels=10**6)
    with in_thread(create_app(models, limits=limits, allowed_hosts=[])) as running:
        yield running


@pytest.fixture
def photos(source_folder):
    return sorted(source_folder.glob("blue/*"))[:10]


def choose(page, files):
    page.set_input_files("input[type=file]", files)


def test_models_side_by_side(page, model, adapted, exported, photos, tmp_path):
    odd, requested = tmp_path / "<b>odd.png", []
    odd.write_bytes(b"not an image")
    page.on("request", lambda request: requested.append(request.url))
    models = {"source": model, "adapted": adapted, "new": adapted, "model": load(exported)}
    with in_thread(create_app(models)) as server:
        page.goto(server.url)
        choose(page, [photos[0], odd])
        good, bad = page.locator("section").all()
        expect(bad.locator(".error")).to_contain_text("not an image")
    expect(bad.locator("h2")).to_have_text(odd.name)
    expect(good.locator("h3")).to_have_text(["source", "adapted", "new (adapted)", "model"])
    expect(good.locator("li:first-child .label")).to_have_text(["blue", NAMES[0], NAMES[0], "blue"])
    expect(good.get_by_alt_text("Grad-CAM map")).to_have_count(3)
    assert page.evaluate("[...document.images].every((image) => image.naturalWidth)")
    assert all(url.startswith((server.url, "data:")) for url in requested)


def test_an_unfamiliar_image_gets_a_warning(page, server, photos, stray_folder):
    page.goto(server.url)
    choose(page, [photos[0], stray_folder / "stray-0.png"])
    usual, odd = page.locator("section").all()
    expect(odd.locator(".unfamiliar")).to_contain_text(["do not trust"] * 2)
    expect(usual.locator("article").first.locator(".unfamiliar")).to_have_count(0)


def test_a_wrong_key_is_refused_aloud_and_photos_are_kept(page, model, photos):
    with in_thread(create_app({"m": model}, api_key="s3cret")) as server:
        page.goto(server.url)
        choose(page, photos[:2])
        for key, said in (
            ("wrong", "refused"),
            ("", "Enter"),
            ("ключ", "refused"),
            ("s3cret ", ""),
        ):
            page.get_by_label("API key").fill(key)
            page.get_by_role("button", name="Use").click()
            if said:
                expect(page.get_by_role("alert")).to_contain_text(said)
        expect(page.locator("li:first-child .label")).to_have_text(["blue"] * 2)
        expect(page.get_by_role("alert")).to_be_hidden()
        expect(page.get_by_label("API key")).to_be_hidden()


def test_a_stopped_server_is_named_and_can_be_retried(page, model, photos):
    with in_thread(create_app({"m": model})) as server:
        page.goto(server.url)
    choose(page, photos[:2])
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    with in_thread(create_app({"m": model}), server.address[1]):
        page.get_by_role("button", name="Try again").click()
        expect(page.locator("li:first-child .label")).to_have_text(["blue"] * 2)


@pytest.mark.parametrize(
    ("status", "body", "said"),
    [
        (502, "<h1>Bad Gateway</h1>", "HTTP 502"),
        (200, "<h1>Sign in</h1>", "other than the server"),
        (503, '{"error": "overloaded"}', "busy"),
    ],
)
def test_a_passing_failure_is_named_and_can_be_retried(page, server, photos, status, body, said):
    page.goto(server.url)
    page.route("**/adapted/explain", lambda route: route.fulfill(status=status, body=body), times=1)
    choose(page, photos[0])
    expect(page.get_by_role("alert")).to_contain_text(said)
    page.get_by_role("button", name="Try again").click()
    expect(page.locator("h3")).to_have_text(["source", "adapted"])
    expect(page.locator(".error:visible")).to_have_count(0)


def test_ten_files_show_progress_and_a_hung_server_times_out(page, server, photos):
    asked = []

    def hang_on_the_fourth(route):
        asked.append(route)
        if len(asked) != 4:
            route.continue_()

    page.clock.install()
    page.goto(server.url)
    page.route("**/source/explain", hang_on_the_fourth)
    choose(page, photos)
    expect(page.get_by_role("status")).to_have_text("3 of 10 done")
    expect(page.get_by_text("Waiting")).to_have_count(7)
    while len(asked) < 4:
        page.wait_for_timeout(20)
    page.clock.fast_forward(30_000)
    expect(page.get_by_role("alert")).to_contain_text("did not answer in 30 seconds")
    page.get_by_role("button", name="Try again").click()
    expect(page.locator("article")).to_have_count(20)
    expect(page.get_by_role("status")).to_be_hidden()


def test_bad_files_get_plain_words_once(page, server, photos, tmp_path):
    contents = {"empty.jpg": b"", "large.jpg": bytes(2**20 + 1), "notes.json": b"{}"}
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
    Image.new("L", (1001, 1001)).save(tmp_path / "wide.png")
    page.goto(server.url)
    choose(page, [*sorted(tmp_path.iterdir()), photos[0]])
    expect(page.locator("article")).to_have_count(2)
    expect(page.locator("main .error")).to_contain_text(
        ["file is empty", "larger than the 1 MB", "not an image", "too large for the server"]
    )
    expect(page.locator("main .error")).to_have_count(4)


@pytest.mark.parametrize(("width", "side_by_side"), [(768, True), (320, False)])
def test_two_models_share_a_row_where_they_fit(page, server, photos, width, side_by_side):
    page.set_viewport_size({"width": width, "height": 900})
    page.goto(server.url)
    choose(page, photos[0])
    expect(page.locator("article")).to_have_count(2)
    first, second = (card.bounding_box() for card in page.locator("article").all())
    assert (first["y"] == second["y"]) == side_by_side
    assert page.evaluate("document.documentElement.scrollWidth") <= width


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_errors_are_legible(page, server, scheme):
    def luminance(selector, style):
        colour = page.locator(selector).evaluate(f"(e) => getComputedStyle(e).{style}")
        red, green, blue = ((int(v) / 255) ** 2.2 for v in re.findall(r"\d+", colour))
        return 0.2126 * red + 0.7152 * green + 0.0722 * blue + 0.05

    page.emulate_media(color_scheme=scheme)
    page.goto(server.url)
    pair = luminance(".error", "color"), luminance("#state", "backgroundColor")
    assert max(pair) / min(pair) > 6


def test_the_page_and_the_docs_work_behind_a_prefix_and_offline(page, model, photos):
    """The browser's own routing stands in for a proxy that strips /zoo."""
    strays = []

    def proxy(route):
        if (url := route.request.url).startswith(f"{server.url}/zoo"):
            route.fulfill(response=route.fetch(url=url.replace("/zoo", "", 1)))
        else:
            strays.append(url)
            route.abort()

    with in_thread(create_app({"m": model}), root_path="/zoo") as server:
        page.route("**/*", proxy)
        page.goto(f"{server.url}/zoo")
        choose(page, photos[0])
        expect(page.locator("li:first-child .label")).to_have_text("blue")
        page.get_by_role("link", name="API").click()
        page.get_by_text("/health", exact=True).click()
        page.get_by_role("button", name="Try it out").click()
        page.get_by_role("button", name="Execute").click()
        expect(page.locator(".live-responses-table")).to_contain_text('"ok"')
    assert not strays
