"""Builds the interactive report: python build_report.py [FOLDER]."""

from pathlib import Path

from pages import build, output_folder

if __name__ == "__main__":
    source = Path(__file__).absolute().with_name("report")
    build(source, output_folder(source), "epidemic.py:curves,peaks")
