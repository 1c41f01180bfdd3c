"""The code of the pages that teach, run as a notebook would run it. It has its own asserts."""

import re
from pathlib import Path

from notebook_kit import run_cells

from lanewise.measuring import limits

DOCS = Path(__file__).parents[2] / "docs"


def run_page(name):
    return run_cells(*re.findall(r"```python\n(.*?)```", (DOCS / name).read_text(), re.DOTALL))


def test_the_tutorial(place, monkeypatch, capsys):
    monkeypatch.setenv("LANEWISE_PLACE", place)
    monkeypatch.setattr(limits.Limits, "_measured", lambda *_: 1e12)  # Measuring takes seconds.
    run_page("tutorial.md")
    printed = capsys.readouterr().out
    for text in "out[i] = np.exp(x[i])", "x[t] = held[63 - t]", "load of (1, 1024)", "% of 1 TB/s":
        assert text in printed


def test_the_page_for_users_of_triton(place, monkeypatch):
    monkeypatch.setenv("LANEWISE_PLACE", place)
    assert run_page("triton.md")["matmul"].best["BM"] in (64, 128)
