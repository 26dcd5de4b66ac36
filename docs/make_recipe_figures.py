"""Run the recipes and save their pictures: python docs/make_recipe_figures.py [NAME ...]"""

import contextlib
import io
import re
import sys
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
from PIL import Image

DOCS = Path(__file__).resolve().parent
RECIPES = ("forest", "change", "biomass", "ice", "training", "arrays")
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


def draw(name):
    """Save the last figure that a page's code makes."""
    code = "".join(BLOCK.findall((DOCS / f"{name}.md").read_text(encoding="utf-8")))
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        exec(code, {})
    plt.savefig(picture := io.BytesIO(), format="png", dpi=90, bbox_inches="tight")
    plt.close("all")
    small = Image.open(picture).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE)
    small.save(DOCS / "images" / f"{name}.png", optimize=True)


if __name__ == "__main__":
    plt.switch_backend("agg")
    for recipe in sys.argv[1:] or RECIPES:
        draw(recipe)
