"""The figure of the fits themselves: a row for each step budget, with the encoded model and each trained depth."""

from functools import partial
from typing import NamedTuple

from matplotlib.figure import Figure
from PIL import Image

from ... import montage, plotting
from ...search.depth_estimate import select_best
from ..analysis.candidates import Candidate, group_by
from ..analysis.depths import Curve
from ..analysis.verdict import DepthEstimate
from ..units import format_count
from .panels import PanelFigure

FIT_PANEL_INDEX = 1  # in a preview, after the target
PANEL_INCHES, CAPTION_INCHES, LABEL_INCHES = 2.0, 0.3, 0.3


class Panel(NamedTuple):
    caption: str
    image: Image.Image
    is_encoded: bool


def _draw(rows: dict[int, list[Panel]], figure: Figure) -> None:
    """`rows` is keyed by the step budget."""
    column_count, (width, height) = max(map(len, rows.values())), next(iter(rows.values()))[0].image.size
    row_inches = PANEL_INCHES * min(1.5, height / width) + CAPTION_INCHES
    figure.set_size_inches(PANEL_INCHES * column_count + LABEL_INCHES, row_inches * len(rows))
    grid = figure.add_gridspec(len(rows), column_count)
    for row, (steps, panels) in enumerate(rows.items()):
        for column, panel in enumerate(panels):
            ax = figure.add_subplot(grid[row, column], xticks=[], yticks=[], frame_on=False)
            ax.imshow(panel.image)
            ax.set_title(panel.caption, size=9, color=plotting.RED if panel.is_encoded else "black")
            ax.set_ylabel("" if column else format_count(steps, "step"))


def _load_panel(candidate: Candidate) -> Panel | None:
    """Cut the fit out of the first seed's preview. Its caption has that run's score."""
    run = next((run for run in candidate.runs if run.preview), None)
    image = montage.read_panel(run.preview, FIT_PANEL_INDEX) if run and run.preview else None
    if run is None or image is None:
        return None
    is_encoded = candidate.architecture.role != "raw"
    name = candidate.title if is_encoded else format_count(candidate.architecture.depth, "plain layer")
    return Panel(f"{name}: {candidate.metric.format_score(run.record.test)}", image, is_encoded)


def _list_panels(curve: Curve) -> list[Panel]:
    by_depth = group_by((each for each in curve.all_raw if each.steps == curve.steps), lambda each: each.depth)
    measurements = [curve.encoded, *(select_best(by_depth[depth]) for depth in sorted(by_depth))]
    return [panel for each in measurements if (panel := _load_panel(each.subject))]


def build_picture_figure(estimate: DepthEstimate) -> PanelFigure | None:
    """Return None unless the previews are pictures, and not charts."""
    rows = {curve.steps: panels for curve in reversed(estimate.curves) if len(panels := _list_panels(curve)) > 1}
    caption = f"The fit of {estimate.encoded.title}, beside those of the plain networks that had the same step budget."
    return PanelFigure("pictures", caption, partial(_draw, rows), dpi=130) if rows else None
