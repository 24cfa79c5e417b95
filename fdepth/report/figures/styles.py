"""The colour and marker of each encoding."""

import itertools
from typing import Any

from ...core.nn.registry import ENCODINGS
from ...plotting import PALETTE
from ..analysis.groups import ComparisonGroup

# Raw models are black. Yellow, which is too pale for a label, is omitted.
COLOURS = [PALETTE[index] for index in (6, 3, 0, 5, 2, 1, 4)] + ["#7F3C8D", "#8C564B", "#6B8E23", "#C71585", "#008B8B"]
MARKERS = "osD^vPX*<>ph"


def _get_style(index: int) -> dict[str, Any]:
    return {"color": COLOURS[index % len(COLOURS)], "marker": MARKERS[index % len(MARKERS)]}


def get_encoding_style(encoding: str) -> dict[str, Any]:
    """Return the colour and marker that a built-in encoding has in every figure."""
    return _get_style([*ENCODINGS, encoding].index(encoding))


def assign_styles(*groups: ComparisonGroup) -> dict[str, dict[str, Any]]:
    """Return styles by encoding name. Custom encodings take those that no built-in one in `groups` uses."""
    names = sorted({candidate.name for group in groups for candidate in group.candidates})
    styles = {name: get_encoding_style(name) for name in names if name in ENCODINGS}
    unused = [_get_style(index) for index in range(1, len(COLOURS)) if _get_style(index) not in styles.values()]
    custom_styles = itertools.cycle(reversed(unused or [_get_style(len(ENCODINGS))]))
    return {name: styles.get(name) or next(custom_styles) for name in names}
