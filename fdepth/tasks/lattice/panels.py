"""Preview panels for a lattice: the target, the reconstruction and the error."""

import numpy as np
from PIL import Image

from ... import montage
from ...arrays import Array

MISSING_COLOUR = (255, 0, 255)
GOLDEN_RATIO = (1 + 5**0.5) / 2  # as a step in hue, it keeps the colours of consecutive labels apart


def render_panels(
    target: Array,
    output: Array,
    has_alpha: bool,
    min_contrast: float,
    label: str = "",
    size: tuple[int, int] | None = None,
) -> Image.Image:
    """Render three captioned panels from two arrays, [height, width, channels], of values in [0, 1].

    `target` is NaN where data is missing. Data that spans less than `min_contrast` is stretched.
    `label` gives the position of the slice, and `size` is the display width and height.
    """
    missing = np.isnan(target[..., 0])
    output = output.clip(0, 1)
    target = np.where(missing[..., None], output, target)
    low, high = _get_display_range(target[~missing], min_contrast) if min_contrast else (0.0, 1.0)
    target, output = (target - low) / (high - low), (output - low) / (high - low)
    error = 4 * np.abs(output - target).mean(axis=2, keepdims=True)

    annotations = [label] if label else []
    if missing.any():
        annotations.append("magenta: missing")
    if (low, high) != (0, 1):
        annotations.append("contrast raised")
    captions = (
        f"target ({'; '.join(annotations)})" if annotations else "target",
        "reconstruction",
        f"error (white: {(high - low) / 4:.2g} or more)",
    )
    panels = _to_rgb_image(target, has_alpha), _to_rgb_image(output, has_alpha), _to_rgb_image(error, has_alpha=False)
    for panel in (panels[0], panels[2]):
        panel.paste(MISSING_COLOUR, mask=Image.fromarray(missing))
    return montage.make_strip(list(zip(captions, panels, strict=True)), size)


def make_label_colours(labels: Array) -> Array:
    """Return an RGB colour in [0, 1] for each of `labels`, [N, channels]: its own, or a hue that is black for 0."""
    if labels.shape[1] >= 3:
        return labels[:, :3] / 255
    hues = np.arange(len(labels))[:, None] * GOLDEN_RATIO + np.arange(3) / 3
    return (0.6 + 0.35 * np.cos(2 * np.pi * hues)) * labels.any(axis=1, keepdims=True)


def _get_display_range(samples: Array, min_contrast: float) -> tuple[float, float]:
    """Return (0, 1), or the 0.5th and 99.5th percentiles of `samples`, [N, channels], if contrast is low."""
    if not samples.size:
        return 0.0, 1.0
    low, high = np.percentile(_select_channels(samples), [0.5, 99.5]).tolist()
    return (low, high) if 0 < high - low < min_contrast else (0.0, 1.0)


def _select_channels(values: Array) -> Array:
    """Return all three channels of RGB `values`, and otherwise the first channel."""
    return values if values.shape[-1] == 3 else values[..., 0]


def _to_rgb_image(values: Array, has_alpha: bool) -> Image.Image:
    """Convert `values` to an RGB image, compositing alpha over a checkerboard."""
    if has_alpha:
        rows, columns = np.ogrid[: values.shape[0], : values.shape[1]]
        checkerboard = 1 - 0.15 * ((rows // 8 + columns // 8) % 2)
        values = values[..., :-1] + (1 - values[..., -1:]) * checkerboard[..., None]
    return Image.fromarray(np.rint(_select_channels(values).clip(0, 1) * 255).astype(np.uint8)).convert("RGB")
