"""Redraw the plots of the given guides, or of all, from the code on their pages."""

import re
import sys
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

from matplotlib import pyplot

IMAGES = Path(__file__).resolve().parent

for page in map(Path, sys.argv[1:]) if sys.argv[1:] else IMAGES.parent.glob("*.md"):
    text = page.read_text("utf-8")
    if f"images/{page.stem}-1.png" not in text:
        continue
    blocks = re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    with TemporaryDirectory() as folder, chdir(folder):  # some guides save files
        exec("\n".join(blocks), {"__name__": "guide"})
    for number in pyplot.get_fignums():
        path = IMAGES / f"{page.stem}-{number}.png"
        pyplot.figure(number).savefig(path, dpi=90, bbox_inches="tight")
    pyplot.close("all")
