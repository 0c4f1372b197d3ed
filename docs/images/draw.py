"""Redraw the guides' plots from the code on their pages."""

import re
from pathlib import Path

from matplotlib import pyplot

IMAGES = Path(__file__).parent

for page in sorted(IMAGES.parent.glob("*.md")):
    text = page.read_text("utf-8")
    if f"images/{page.stem}-1.png" not in text:
        continue
    blocks = re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    exec("\n".join(blocks), {"__name__": "guide"})
    for number in pyplot.get_fignums():
        path = IMAGES / f"{page.stem}-{number}.png"
        pyplot.figure(number).savefig(path, dpi=90, bbox_inches="tight")
    pyplot.close("all")
