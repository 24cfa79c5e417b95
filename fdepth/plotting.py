"""The shared Matplotlib style and chart layout."""

import contextlib
import io
import warnings
from collections.abc import Iterator
from typing import Any

import matplotlib
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Okabe and Ito's palette, which is colour-blind safe.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9", "#000000", "#F0E442")
BLUE, RED, GREY = PALETTE[0], PALETTE[1], "#888888"
STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # dollar signs in user-provided names are literal
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.alpha": 0.25,
    "legend.frameon": False,
    "lines.linewidth": 1.4,
    "lines.markersize": 4,
    "agg.path.chunksize": 10_000,
    "pdf.fonttype": 42,  # journals reject the default, Type 3
    "svg.hashsalt": "fdepth",  # makes SVG output deterministic
}


class Chart:
    """A grid of panels. `png` is set when the `create_chart` block exits."""

    def __init__(self, panel_count: int, columns: int, size: tuple[float, float]) -> None:
        columns = min(panel_count, columns)
        row_count = -(-panel_count // columns)
        self.figure = Figure(figsize=(max(5.5, size[0] * columns), size[1] * row_count + 0.4), layout="constrained")
        self.axes = [self.figure.add_subplot(row_count, columns, i + 1) for i in range(panel_count)]
        self.png = b""

    def add_legend(self, columns: int = 4) -> None:
        """Add one shared legend below the panels, where it hides no data."""
        entries = {text: h for ax in self.axes for h, text in zip(*ax.get_legend_handles_labels(), strict=True)}
        columns = min(columns, max(2, int(self.figure.get_figwidth() / 1.8)))
        self.figure.legend(list(entries.values()), list(entries), loc="outside lower center", ncols=columns)


@contextlib.contextmanager
def use_style() -> Iterator[None]:
    """Apply `STYLE`. Figures must be both created and saved inside this context."""
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


@contextlib.contextmanager
def create_chart(panel_count: int = 1, columns: int = 3, size: tuple[float, float] = (4.0, 3.0)) -> Iterator[Chart]:
    with use_style():
        chart, buffer = Chart(panel_count, columns, size), io.BytesIO()
        yield chart
        chart.figure.savefig(buffer, format="png", dpi=110, metadata={"Software": None})
        chart.png = buffer.getvalue()


def set_log_scale(ax: Axes, axis_name: str, base: int = 10) -> None:
    """Make axis `axis_name` ("x" or "y") logarithmic, with plain tick labels since `STYLE` disables mathtext."""
    (ax.set_xscale if axis_name == "x" else ax.set_yscale)("log", base=base)
    axis = ax.xaxis if axis_name == "x" else ax.yaxis

    def format_minor_tick(value: float, _: int) -> str:
        low, high = sorted(axis.get_view_interval())
        return f"{value:g}" if high < 3 * low or (high < 30 * low and f"{value:e}"[0] in "25") else ""

    axis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
    axis.set_minor_formatter(ticker.FuncFormatter(format_minor_tick))
