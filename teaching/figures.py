"""Make the docs' figures again, from a run on its synthetic corpus: python -m teaching.figures RUN

It runs that paper's notebook with the run, and photographs the first screen of the run's report.
"""

import argparse
import base64
import io
import json
import re
import shutil
from pathlib import Path
from typing import Any

from PIL import Image

from support.console import UserError, notice, run_command

ROOT = Path(__file__).parents[1]
DRAWN = {"concaps": ("pairs", "attention"), "mssrd": ("heat", "advantages")}  # by draw.py
SCREENS = {"concaps": "docs/report.png", "mssrd": "docs/report-mssrd.png"}
SCREEN = (1280, 720)


def drawn(notebook: Any, name: str) -> bytes:
    """The last figure that this function of draw.py made, in a notebook that has been run."""
    cell = [c for c in notebook.cells if c.get("outputs") and f"draw.{name}(" in c.source][-1]
    shown = (output.get("data", {}) for output in cell.outputs)
    images = [data["image/png"] for data in shown if "image/png" in data]
    calls = re.findall(r"draw\.(\w+)\(", cell.source)
    return base64.b64decode(dict(zip(calls, images, strict=True))[name])


def first_screen(report: Path) -> bytes:
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        tab = browser.new_page(viewport={"width": SCREEN[0], "height": SCREEN[1]})
        tab.goto(report.as_uri())
        return tab.locator("main").screenshot()


def save(png: bytes, name: str) -> None:
    image = Image.open(io.BytesIO(png)).convert("RGB")
    image.thumbnail(SCREEN, Image.Resampling.LANCZOS)
    image.quantize(method=Image.Quantize.MAXCOVERAGE, kmeans=3).save(ROOT / name, optimize=True)
    notice(f"Wrote {name}.")


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="a run's folder, after evaluate.py")
    run = parser.parse_args(argv).run.resolve()
    if not (run / "test/report.html").is_file():
        raise UserError(f"{run} has no test/report.html; run evaluate.py on it first")
    scores = json.loads((run / "test/metrics.json").read_bytes())
    if (paper := scores["system"]) not in DRAWN or not scores["synthetic"]:
        raise UserError("the docs show only ConCaps and MSSRD on synthetic data; name such a run")
    save(first_screen(run / "test/report.html"), SCREENS[paper])

    import nbclient
    import nbformat

    notebook = nbformat.read(ROOT / f"teaching/{paper}.ipynb", 4)
    [settings] = [cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ())]
    settings.source += f"\nTRAINED = {str(run)!r}"
    nbclient.execute(notebook, cwd=str(ROOT))
    for name in DRAWN[paper]:
        save(drawn(notebook, name), f"teaching/images/{paper}-{name}.png")


if __name__ == "__main__":
    run_command(main)
