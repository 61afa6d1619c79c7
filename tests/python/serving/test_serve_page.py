"""The page, in Chromium. The browser can look up no name but those that a test points at its own servers."""

import base64
import functools
import http.server
import shutil
import threading

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from colours import with_class_names
from served import encoded, serving
from tools.bench.server_process import PATIENCE
from tools.dev import system

MARKUP = "<img src=x onerror=alert(1)>"
CLASS_NAMES = ["background", MARKUP, "</li><b>bold", "crème brûlée"]
ORANGE, DARK = (250, 120, 40), (100, 60, 20)


@pytest.fixture(scope="module")
def server(tmp_path_factory, detector):
    with serving(with_class_names(CLASS_NAMES, tmp_path_factory.mktemp("page") / "<i>#?.bxw"), detector) as running:
        yield running


@pytest.fixture(scope="module")
def browser():
    system.require(*system.missing("chromium"))
    expect.set_options(timeout=1000 * PATIENCE)
    flags = ["--no-proxy-server", "--host-resolver-rules=MAP *.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags, timeout=0)
        yield chromium
        chromium.close()


@pytest.fixture
def page(browser):
    tab = browser.new_page(viewport={"width": 900, "height": 600})
    tab.set_default_timeout(1000 * PATIENCE)
    yield tab
    tab.close()


def drop(page, name, contents):
    script = """([name, text]) => {
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File([Uint8Array.from(atob(text), (each) => each.charCodeAt(0))], name));
        document.getElementById("stage").dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
    }"""
    page.evaluate(script, [name, base64.b64encode(contents).decode()])


def colour_at(page, x, y):
    """Of the canvas, at fractions of its width and height."""
    script = """(canvas, [x, y]) =>
        [...canvas.getContext("2d").getImageData(x * canvas.width, y * canvas.height, 1, 1).data.slice(0, 3)]"""
    return tuple(page.locator("#picture").evaluate(script, [x, y]))


def test_drop_a_photo_and_move_the_threshold(page, server):
    urls, complaints = [], []
    page.on("request", lambda request: urls.append(request.url))
    page.on("pageerror", lambda error: complaints.append(error))
    page.on("console", lambda message: message.type == "error" and complaints.append(message.text))
    page.goto(f"http://{server.http_address}/")

    # Red is above half only in the lower right quarter, which is therefore the first detection's mask.
    upright = np.full((200, 300, 3), DARK, np.uint8)
    upright[100:, 150:] = ORANGE
    (exif := Image.Exif())[0x0112] = 6
    drop(page, f"{MARKUP}.png", encoded(np.rot90(upright), exif=exif))
    expect(page.locator("#status")).to_contain_text("1 of 3 detections · 300 \N{MULTIPLICATION SIGN} 200")
    expect(page.locator("#name")).to_have_text(f"{MARKUP}.png")
    expect(page.locator("#detections li")).to_have_text([f"{MARKUP}0.54"])
    assert colour_at(page, 0.55, 0.55) != ORANGE
    assert [colour_at(page, *place) for place in ((0.55, 0.47), (0.47, 0.9))] == [DARK, DARK]
    edge = colour_at(page, 0.2, 0.5)  # The box is 100 pixels square.
    assert edge != DARK

    page.locator("#masks").uncheck()
    assert (colour_at(page, 0.55, 0.55), colour_at(page, 0.2, 0.5)) == (ORANGE, edge)
    page.locator("#threshold").fill("0.05")
    expect(page.locator("#detections .class")).to_have_text(CLASS_NAMES[1:])
    page.locator("#threshold").fill("0.9")
    expect(page.locator("#detections li")).to_have_count(0)
    assert colour_at(page, 0.2, 0.5) == DARK

    assert page.locator("img, b, i").count() == 0
    assert page.locator("#model option").all_inner_texts() == ["<i>#?", "detector"]
    assert [url for url in urls if not url.startswith(f"http://{server.http_address}/")] == []
    assert complaints == []


def test_choose_a_file_and_a_model(page, server):
    page.goto(f"http://{server.http_address}/")
    page.locator("#file").set_input_files({"name": "notes.png", "mimeType": "image/png", "buffer": b"some notes"})
    expect(page.get_by_role("alert")).to_have_text(server.ask("/detect/detector", b"some notes").json()["error"])

    photo = encoded(np.full((40, 56, 3), ORANGE, np.uint8))
    page.locator("#file").set_input_files({"name": "a.png", "mimeType": "image/png", "buffer": photo})
    expect(page.locator("#status")).to_contain_text("of 3 detections")
    expect(page.get_by_role("alert")).to_be_hidden()
    page.locator("#model").select_option("detector")
    expect(page.locator("#detections .class")).to_have_text(server.ask("/detect/detector", photo).json()["names"])
    expect(page.locator("#threshold-value")).to_have_text("0.30")


def test_other_sites_get_nothing(page, server, tmp_path):
    port = server.http_address.rpartition(":")[2]
    assert page.goto(f"http://rebound.test:{port}/").status == 403

    before = server.metric("boxwright_requests_total")
    files = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), files) as other_site:
        threading.Thread(target=other_site.serve_forever, daemon=True).start()
        page.goto(f"http://other.test:{other_site.server_port}/")
        url = f"http://{server.http_address}/detect/detector"
        # It cannot read the answer, but one does come.
        script = "(url) => fetch(url, { method: 'POST', mode: 'no-cors', body: 'photo' }).then((answer) => answer.type)"
        assert page.evaluate(script, url) == "opaque"
        other_site.shutdown()
    assert server.metric("boxwright_requests_total") == before
