"""A figure of several panels, and what every figure shares."""

import io
from collections.abc import Callable
from typing import Any, NamedTuple

from matplotlib.figure import Figure

from ... import plotting

PAGE_WIDTH = 7.0  # inches
MAX_FIGURE_SOURCES = 8  # that get a figure of their own
# No dates and no version, so that the same runs give the same bytes.
METADATA: dict[str, dict[str, Any]] = {
    "png": {"Software": None},
    "svg": {"Date": None, "Creator": None},
    "pdf": {"CreationDate": None, "Creator": None, "Producer": None},
}


class PanelFigure(NamedTuple):
    name: str
    caption: str
    draw: Callable[[Figure], None]
    dpi: int = 200

    def render(self, format: str) -> bytes:
        with plotting.use_style():
            figure, buffer = Figure(layout="constrained"), io.BytesIO()
            self.draw(figure)
            figure.savefig(buffer, format=format, dpi=self.dpi, metadata=METADATA[format])
        return buffer.getvalue()


def shorten_label(text: str, max_length: int) -> str:
    text = " ".join(text.split())
    return text if len(text) <= max_length else f"{text[: max_length // 2]}…{text[1 - max_length // 2 :]}"
