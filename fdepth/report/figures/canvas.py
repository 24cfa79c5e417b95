"""Render a single-panel figure with labelled points, in any supported format."""

import io
import textwrap
from collections.abc import Callable
from typing import Any, NamedTuple

from matplotlib.figure import Figure as MatplotlibFigure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path
from matplotlib.transforms import Bbox

from ... import plotting
from ..analysis.candidates import Candidate
from ..units import uses_ratio
from .panels import METADATA, shorten_label

FIGURE_SIZE = (6.4, 4.0)  # inches. The margins are fixed, since a layout engine would draw everything twice.
MARGINS = {"left": 0.12, "right": 0.73, "bottom": 0.19, "top": 0.92}
LABEL_SIZE = 7
LABEL_STYLE: dict[str, Any] = {
    "size": LABEL_SIZE,
    "textcoords": "offset points",
    "bbox": {"facecolor": "white", "alpha": 0.75, "linewidth": 0, "pad": 0.4},  # over any line that it crosses
    "zorder": 2.5,
}


class Label(NamedTuple):
    text: str
    x: float
    y: float
    colour: str
    optional: bool  # omitted if it would overlap


class Canvas:
    def __init__(self, title: str) -> None:
        self.figure = MatplotlibFigure(figsize=FIGURE_SIZE, dpi=72)  # so that a display unit is a point
        self.figure.subplots_adjust(**MARGINS)
        self.ax = self.figure.add_subplot()
        self.labels: list[Label] = []
        self.points: list[tuple[float, float]] = []
        self.ax.set_title(shorten_label(title, 70), loc="left", y=1)

    def set_score_axis(self, example: Candidate) -> None:
        """Configure the y axis for the metric of `example`."""
        metric, split = example.metric, "test" if example.training.holdout else "training"
        self.ax.set_ylabel(f"{split} {metric.heading}")
        if uses_ratio(example):
            plotting.set_log_scale(self.ax, "y")

    def set_x_axis(self, label: str, base: int) -> None:
        plotting.set_log_scale(self.ax, "x", base)
        self.ax.set_xlabel(label)

    def draw_line(self, xs: list[float], ys: list[float], **style: Any) -> None:
        self.ax.plot(xs, ys, **style)
        self.points += zip(xs, ys, strict=True)

    def add_label(self, text: str, x: float, y: float, colour: str = "black", optional: bool = False) -> None:
        self.labels.append(Label(text, x, y, colour, optional))

    def draw_horizontal_line(self, height: float, label: str, **style: Any) -> None:
        self.ax.axhline(height, label=label, linewidth=1.1, **style)

    def encode(self, format: str) -> bytes:
        self._draw_legend()
        self._draw_labels()
        buffer = io.BytesIO()
        self.figure.savefig(buffer, format=format, dpi=150, metadata=METADATA[format])
        return buffer.getvalue()

    def _draw_legend(self) -> None:
        handles, texts = self.ax.get_legend_handles_labels()
        wrapped = [textwrap.fill(text, 22, max_lines=3) for text in texts]
        self.ax.legend(handles, wrapped, loc="upper left", bbox_to_anchor=(1.01, 1), fontsize=8, borderaxespad=0)

    def _draw_labels(self) -> None:
        """Put each label on the side of its point where it overlaps the fewest labels and points."""
        self.ax.get_xlim()  # triggers autoscaling
        self.ax.get_ylim()
        to_display, axes_box = self.ax.transData.transform, self.ax.bbox
        occupied = [Bbox.from_bounds(x - 3, y - 3, 6, 6) for x, y in map(to_display, self.points)]
        font = FontProperties(size=LABEL_SIZE)
        for label in self.labels:
            x, y = to_display((label.x, label.y))
            width = text_to_path.get_text_width_height_descent(label.text, font, ismath=False)[0]
            offsets = [(5, -3.5), (-5 - width, -3.5), (-width / 2, 4), (-width / 2, -11)]
            offsets += [(4, -11), (-4 - width, 4), (4, 4), (-4 - width, -11)]
            boxes = [Bbox.from_bounds(x + right, y + up, width, LABEL_SIZE) for right, up in offsets]
            inside = [b for b in boxes if axes_box.contains(*b.p0) and axes_box.contains(*b.p1)]
            box = min(inside or boxes, key=lambda b: b.count_overlaps(occupied))
            if label.optional and box.count_overlaps(occupied):
                continue
            occupied.append(box)
            offset = (box.x0 - x, box.y0 - y + 1)
            self.ax.annotate(label.text, (label.x, label.y), offset, color=label.colour, **LABEL_STYLE)


class FigureSpec(NamedTuple):
    """A figure's description. Nothing is drawn until `render` is called."""

    name: str
    title: str
    caption: str
    draw: Callable[[Canvas], None]

    def render(self, format: str) -> bytes:
        with plotting.use_style():
            canvas = Canvas(self.title)
            self.draw(canvas)
            return canvas.encode(format)
