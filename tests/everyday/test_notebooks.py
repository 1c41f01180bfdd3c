import html.parser
import itertools
import xml.etree.ElementTree as xml

import numpy as np
import pytest

import lanewise as lw
from lanewise import cuda, gpu, tile

NASTY = "<script>&amp;"
TAGS = {"div", "b", "span", "table", "tr", "td", "th", "pre", "details", "summary", "img"}
TAGS |= {"svg", "rect", "text", "title"}
A = np.ones((64, 64), np.float16)


class Page(html.parser.HTMLParser):
    def __init__(self, item):
        super().__init__()
        self.open, self.text = [], ""
        self.feed(item._repr_html_())
        assert not self.open

    def handle_starttag(self, tag, attributes):
        assert tag in TAGS
        self.open += [tag] * (tag != "img")

    def handle_endtag(self, tag):
        assert self.open.pop() == tag

    def handle_data(self, data):
        self.text += data


def product(a, b, c):
    total = tile.load(a, (0, 0), (64, 64)) @ tile.load(b, (0, 0), (64, 64))  # <script>&amp;
    tile.store(c, (0, 0), total - total.max(axis=1, keepdims=True))


def fill(x, N: lw.Const[str] = ""):
    x[gpu.global_id(0)] = len("<script>&amp;")


def named(function):
    function.__name__ = NASTY
    return function


def test_kernels_show_their_source_and_options():
    text = Page(tile.kernel(product, warps=4, forbid={"print"}).on("cpu")).text
    assert "Tile kernel product on cpu, forbid=('print'), warps=4" in text
    assert f"(64, 64))  # {NASTY}\n" in text
    assert f"{product.__code__.co_firstlineno}  def product(a, b, c):" in text
    for each in lw.kernel(fill), cuda.jit(fill), lw.fuse(fill):
        assert f'len("{NASTY}")' in Page(each).text
    assert NASTY in Page(lw.fuse(named(lambda x: x))).text
    assert "Fused function sin" in Page(lw.fuse(np.sin)).text


def test_a_tuned_kernel_shows_its_timings():
    tuned = lw.autotune(N=[NASTY, "plain"])(lw.kernel(fill))
    tuned.over(4)(np.zeros(4))
    assert f"N={NASTY!r}" in Page(tuned).text


def test_measurements_and_sweeps():
    def measure(_):
        return {NASTY: lw.bench(list, seconds=1e-4)}

    assert "time" in Page(measure(0)[NASTY]).text
    assert Page(lw.sweep(measure, **{NASTY: [NASTY]})).text.count(NASTY) == 4


def test_a_plan_shows_each_dispatch():
    plan = lw.fuse(lambda a: (a @ a).sum()).explain(A, target="sm_90a")
    for step in plan.dispatches:
        for text in Page(plan).text, Page(step).text:
            assert all(
                part in text for part in (step.strategy, f"{step.bytes:,}", str(step.schedule))
            )


@pytest.fixture(scope="module")
def compiled():
    return lw.compile(tile.kernel(product, warps=4), A, A, A, target="sm_90a")


def test_a_compiled_kernel_shows_its_choices_and_code(compiled):
    for text in Page(compiled).text, Page(compiled.schedule).text:
        assert all(choice.reason in text for choice in compiled.schedule.choices)
    assert "wgmma.mma_async" in Page(compiled).text
    on_cpu = lw.compile(lw.kernel(fill), A[0])
    assert (on_cpu.layouts, "compiled for cpu" in Page(on_cpu).text) == ([], True)


def test_the_layout_of_a_product_is_that_of_the_ptx_manual(compiled):
    (layout,) = (each for each in compiled.layouts if each.operation == "dot")
    assert (layout.line, layout.registers) == (product.__code__.co_firstlineno + 1, 32)
    for row, column in itertools.product(range(64), repeat=2):
        assert layout.threads(row, column) == [32 * (row // 16) + 4 * (row % 8) + column % 8 // 2]
    maxima = next(each for each in compiled.layouts if each.shape == (64, 1))
    assert maxima.threads(17, 0) == [36, 37, 38, 39]
    with pytest.raises(IndexError):
        layout.threads(64, 0)


def test_a_picture_names_the_thread_of_each_element(compiled):
    (layout,) = (each for each in compiled.layouts if each.operation == "dot")
    labels = [e for e in xml.fromstring(layout._repr_svg_()) if e.get("pointer-events")]
    labels.sort(key=lambda each: (float(each.get("y")), float(each.get("x"))))
    pairs = itertools.product(range(32), range(0, 32, 2))
    assert [int(each.text) for each in labels] == [layout.threads(*at)[0] for at in pairs]
    assert all(repr(each) in Page(each).text for each in compiled.layouts)
