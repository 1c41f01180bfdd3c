"""The example pages, built and then used in headless Chromium, against NumPy's results.

Set LANEWISE_SCREENSHOTS to a folder to keep pictures of them.
"""

import contextlib
import functools
import http.server
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

WEB = Path(__file__).parents[2] / "examples" / "web"
FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api")
    if (path := shutil.which("chromium") or shutil.which("chromium-browser")) is None:
        pytest.skip("needs Chromium")
    with api.sync_playwright() as playwright:
        yield (launched := playwright.chromium.launch(executable_path=path, args=FLAGS))
        launched.close()


@contextlib.contextmanager
def opened(browser, name, folder):
    subprocess.run([sys.executable, WEB / f"build_{name}.py", folder], check=True)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        page = browser.new_page(viewport={"width": 1120, "height": 760}, has_touch=True)
        home, errors, requests = f"http://127.0.0.1:{server.server_port}/", [], []
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("request", lambda request: requests.append(request.url))
        try:
            page.goto(home)
            page.evaluate("async () => { window.script = await import('./page.js') }")
            loaded = len(requests)
            yield page
        finally:
            page.close()
            server.shutdown()
    assert not errors
    assert all(url.startswith(home) for url in requests) and len(requests) == loaded


def read(page, path):
    shape, data = page.evaluate(f"(a => [a.shape, Array.from(a.data ?? a)])(script.{path})")
    return np.array(data).reshape(shape or -1)


def photograph(page, name):
    if folder := os.environ.get("LANEWISE_SCREENSHOTS"):
        page.evaluate("scrollTo(0, 0)")
        page.screenshot(path=Path(folder, f"{name}.png"), full_page=True)


def narrow(page, name):
    page.set_viewport_size({"width": 380, "height": 760})
    page.evaluate("new Promise(requestAnimationFrame)")
    assert page.evaluate("document.documentElement.scrollWidth") <= 380
    photograph(page, f"{name}-narrow")


def epidemic(r0, infectious_days, start, length, cut):
    """The infectious share on each day, and the share that was ever infected."""
    susceptible = np.full(np.broadcast(r0, start, cut).shape, 1 - 1e-4)
    exposed, infectious, days = 1e-4, 0 * susceptible, []
    for day in np.arange(0, 360, 0.5):
        contacts = r0 * np.where((start <= day) & (day < start + length), 1 - cut, 1)
        infected = contacts / infectious_days * susceptible * infectious
        susceptible, exposed, infectious = (
            susceptible - infected / 2,
            exposed + (infected - exposed / 4) / 2,
            infectious + (exposed / 4 - infectious / infectious_days) / 2,
        )
        days.append(infectious)
    return np.array(days[1::2]), 1 - susceptible


def check_report(page):
    names = "r0", "doubt", "infectious", "start", "length", "cut"
    r0, doubt, days, start, length, cut = (float(page.input_value(f"#{name}")) for name in names)
    r0s = [*r0 * (1 + np.linspace(-doubt, doubt, 41) / 100), r0]
    curves, totals = epidemic(np.array(r0s), days, start, length, np.array([cut / 100] * 41 + [0]))
    # The page takes 720 steps in float32.
    np.testing.assert_allclose(read(page, "results.infectious"), curves, atol=1e-5)
    np.testing.assert_allclose(read(page, "results.everInfected"), totals, atol=1e-4)
    plans, _ = epidemic(r0, days, np.arange(151), length, np.linspace(0, 0.9, 46)[:, None])
    np.testing.assert_allclose(read(page, "results.highest"), plans.max(axis=0), atol=1e-5)
    assert page.inner_text("#peak strong") == f"{curves[:, 20].max():.1%}"
    assert page.inner_text("#day strong") == str(curves[:, 20].argmax() + 1)
    assert page.inner_text("#total span") == f"{totals[-1]:.1%} with no plan"
    return page.evaluate("[...document.querySelectorAll('canvas')].map(c => c.toDataURL())")


def test_the_report_follows_its_sliders(browser, tmp_path):
    with opened(browser, "report", tmp_path) as page:
        before = check_report(page)
        photograph(page, "report")
        for name, position in (("r0", 0.6), ("length", 0.8), ("infectious", 0.2)):
            old, box = page.input_value(f"#{name}"), page.locator(f"#{name}").bounding_box()
            page.mouse.click(box["x"] + position * box["width"], box["y"] + box["height"] / 2)
            assert page.input_value(f"#{name}") != old
        page.click("#map", position={"x": 170, "y": 80})
        assert page.input_value("#start") != "55"
        assert all(old != new for old, new in zip(before, check_report(page), strict=True))
        photograph(page, "report-moved")
        narrow(page, "report")


def arc(x, y, width, height, first, last):
    """Angles are in degrees, clockwise from the right."""
    angles = np.radians(np.linspace(first, last, 1 + abs(last - first) // 30 + 1))
    return list(zip(x + width * np.cos(angles), y + height * np.sin(angles), strict=True))


# Strokes in a box that is 6 wide and 10 high.
DIGITS = [
    [arc(3, 5, 3, 5, -90, -450)],
    [[(3.3, 0), (2.8, 10)]],
    [[*arc(3, 2.6, 2.7, 2.6, -170, 30), (0, 10), (6, 10)]],
    [[*arc(2.8, 2.4, 2.6, 2.4, -160, 90), *arc(2.8, 7.4, 3, 2.6, -90, 160)]],
    [[(1.5, 0), (0, 6), (6.5, 6)], [(4.8, 1), (4.6, 10)]],
    [[(1, 0), (0.6, 4.4), *arc(2.6, 7, 3.2, 3, -110, 150)], [(1, 0), (5.6, 0)]],
    [[(4.5, 0), (2, 1.6), (0.5, 4.5), *arc(3, 7.4, 2.8, 2.6, 180, -180)]],
    [[(0, 0), (6, 0), (2, 10)]],
    [arc(3, 2.3, 2.4, 2.3, 90, 450), arc(3, 7.3, 2.9, 2.7, -90, 270)],
    [[*arc(3, 2.7, 2.8, 2.7, 0, -360), (5.6, 6.5), (4.4, 9.2), (1.5, 10)]],
]


def ink_of(segments, radius):
    points = np.add.outer(1j * np.arange(32), np.arange(32))[..., None] + (0.5 + 0.5j)
    first, last = segments.view(complex).T
    along = np.clip(
        ((points - first) * np.conj(last - first)).real / (abs(last - first) ** 2 + 1e-9), 0, 1
    )
    distances = abs(points - first - along * (last - first)).min(axis=-1)
    return (distances < radius).reshape(8, 4, 8, 4).mean(axis=(1, 3))


def check_reading(page, weights, digit):
    pixels, segments = read(page, "latest.pixels"), read(page, "latest.segments")
    # In float32, a point right on the edge of a stroke may fall on either side.
    assert ((ink_of(segments, 2.9999) <= pixels) & (pixels <= ink_of(segments, 3.0001))).all()
    x = pixels.ravel()
    for layer in range(3):
        x = (np.maximum(x, 0) if layer else x) @ weights[f"weight{layer}"] + weights[f"bias{layer}"]
    np.testing.assert_allclose(read(page, "latest.chances"), np.exp(x) / np.exp(x).sum(), atol=1e-5)
    assert page.inner_text("#guess") == str(digit)


def test_the_network_reads_what_is_drawn(browser, tmp_path):
    pytest.importorskip("sklearn")
    with opened(browser, "digits", tmp_path) as page:
        weights, box = dict(np.load(tmp_path / "weights.npz")), page.locator("#pad").bounding_box()
        photograph(page, "digits-empty")
        touches = page.context.new_cdp_session(page)

        def clear():
            page.evaluate("document.getElementById('clear').click()")
            assert page.inner_text("#guess") == ""

        for digit, strokes in enumerate(DIGITS):
            clear()
            scale, corner = (28, (100, 45)) if digit % 2 else (12, (30 + 25 * digit, 200))
            for stroke in strokes:
                points = np.array(stroke) * scale + corner + (box["x"], box["y"])
                if digit in (4, 7):
                    for kind, (x, y) in zip(["Start"] + ["Move"] * 9, points, strict=False):
                        event = {"type": f"touch{kind}", "touchPoints": [{"x": x, "y": y}]}
                        touches.send("Input.dispatchTouchEvent", event)
                    touches.send(
                        "Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []}
                    )
                    continue
                page.mouse.move(*points[0])
                page.mouse.down()
                for point in points[1:]:
                    page.mouse.move(*point)
                page.mouse.up()
            check_reading(page, weights, digit)
            if digit == 3:
                photograph(page, "digits")
        narrow(page, "digits")
