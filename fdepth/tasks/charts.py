"""Preview charts: curves, parity plots and confusion matrices."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import font_manager

from ..arrays import Array
from ..plotting import BLUE, GREY, RED, create_chart

MAX_ZOOM_SAMPLES = 400
SPECTROGRAM_RANGE_DB = 100


@functools.cache
def _get_code_points(path: str) -> frozenset[int]:
    try:
        font = font_manager.get_font(path)
    except OSError, RuntimeError:  # the font was removed after Matplotlib listed it, or is corrupt
        return frozenset()
    return frozenset(font.get_charmap() if font.scalable else ())


def select_font(texts: Sequence[str]) -> tuple[list[str], dict[str, Any]]:
    """Return `texts` ready to draw, and a font style: the default font, then fallbacks for its missing glyphs.

    A character that no font has is replaced by its code point, since placeholder glyphs are indistinguishable.
    """
    default_font = font_manager.findfont(font_manager.FontProperties())
    missing = {ord(char) for text in texts for char in text if not char.isspace()} - _get_code_points(default_font)
    families = ["sans-serif"]
    for font in sorted(font_manager.fontManager.ttflist, key=lambda font: (abs(400 - int(font.weight)), font.name)):
        is_placeholder = "lastresort" in font.name.replace(" ", "").lower()
        if missing and font.style == "normal" and not is_placeholder and missing & _get_code_points(font.fname):
            missing -= _get_code_points(font.fname)
            families.append(font.name)
    escapes = {code: f"<{code:04X}>" for code in missing}
    return [" ".join(text.translate(escapes).split()) for text in texts], {"family": families}


def _truncate_labels(labels: Sequence[str], max_length: int = 24) -> list[str]:
    """Truncate `labels` to `max_length` characters, and number those that become identical."""
    truncated = [label if len(label) <= max_length else f"{label[: max_length - 1]}…" for label in labels]
    return [label if truncated.count(label) == 1 else f"{label} ({i + 1})" for i, label in enumerate(truncated)]


class Spectrograms(NamedTuple):
    """The amplitudes of the target and the fit, [frequencies, times]; the duration in s; the top frequency in Hz."""

    target: Array
    fit: Array
    duration: float
    max_frequency: float


def plot_curve(
    t: Array, target: Array, fit: Array, names: tuple[str, str], spectra: Spectrograms | None = None
) -> bytes:
    """Plot one channel against `t`: an overview, a close-up of the window that varies most, and the error."""
    zoom_count = min(MAX_ZOOM_SAMPLES, max(4, len(t) // 4))
    variation = np.convolve(np.abs(np.diff(target, prepend=target[0])), np.ones(zoom_count), "valid")
    zoom_slice = slice(int(variation.argmax()), int(variation.argmax()) + zoom_count)
    (x_label, y_label), font = select_font(names)
    with create_chart(5 if spectra else 3, 1, (9, 2)) as chart:
        overview, zoom, error, *spectrogram_axes = chart.axes
        if spectra:
            _draw_spectrograms(spectrogram_axes, spectra)
        for ax, indices in ((overview, _find_envelope_indices(target)), (zoom, zoom_slice)):
            ax.plot(t[indices], target[indices], color=GREY, linewidth=2, label="target")
            ax.plot(t[indices], fit[indices], color=BLUE, linewidth=0.9, label="fit")
            ax.set_ylabel(y_label, **font)
        indices = _find_envelope_indices(fit - target)
        error.plot(t[indices], (fit - target)[indices], color=RED, linewidth=0.7)
        zoom.set_title("close-up", loc="left")
        error.set_xlabel(x_label, **font)
        error.set_ylabel("fit - target")
        chart.add_legend()
    return chart.png


def _draw_spectrograms(axes: Sequence[Any], spectra: Spectrograms) -> None:
    peak, extent = spectra.target.max() or 1, (0, spectra.duration, 0, spectra.max_frequency / 1000)
    for ax, title, amplitudes in zip(axes, ("target", "fit"), (spectra.target, spectra.fit), strict=True):
        decibels = 20 * np.log10(np.maximum(amplitudes / peak, 10 ** (-SPECTROGRAM_RANGE_DB / 20)))
        ax.imshow(decibels, "magma", aspect="auto", vmin=-SPECTROGRAM_RANGE_DB, vmax=0, origin="lower", extent=extent)
        ax.set_title(f"{title}, over {SPECTROGRAM_RANGE_DB} dB", loc="left")
        ax.set_ylabel("kHz")
        ax.grid(False)
    axes[-1].set_xlabel("seconds")


def _find_envelope_indices(values: Array, bin_count: int = 2000) -> Array:
    """Return the indices of each bin's minimum and maximum, which plot the same as all of `values`."""
    bin_size = len(values) // bin_count
    if bin_size < 3:
        return np.arange(len(values))
    bins = np.pad(values, (0, -len(values) % bin_size), "edge").reshape(-1, bin_size)
    starts = np.arange(len(bins)) * bin_size
    return np.unique([starts + bins.argmin(axis=1), starts + bins.argmax(axis=1)])


def plot_parity(targets: Array, fits: Array, names: Sequence[str], title: str) -> bytes:
    """Plot predicted against true values, and an error histogram, for the first `len(names)` columns."""
    targets, fits = (values[:: len(values) // 10_000 + 1] for values in (targets, fits))
    names, font = select_font(names)
    with create_chart(2 * len(names), 2, (4.2, 3.8)) as chart:
        for i, name in enumerate(names):
            target, fit, (scatter, histogram) = targets[:, i], fits[:, i], chart.axes[2 * i : 2 * i + 2]
            scatter.plot(target, fit, ".", color=BLUE, markersize=3, alpha=min(1, max(0.15, 600 / len(fit))))
            scatter.plot(*[[target.min(), target.max()]] * 2, color=GREY, linewidth=1)
            scatter.set_xlabel(name, **font)
            scatter.set(ylabel="predicted", title=title)
            histogram.hist(fit - target, bins=50, color=RED)
            histogram.set(xlabel="predicted - true", ylabel="rows")
        for ax in chart.axes:
            ax.locator_params(axis="x", nbins=5)
    return chart.png


def plot_confusion_matrix(target: Array, fit: Array, labels: Sequence[str], name: str, title: str) -> bytes:
    """Plot the counts of the 20 most frequent classes, shaded by their fraction of each true class."""
    counts = np.bincount(target * len(labels) + fit, minlength=len(labels) ** 2).reshape(len(labels), -1)
    shown = np.sort(np.argsort(-counts.sum(axis=1), kind="stable")[:20])
    fractions = (counts / np.maximum(1, counts.sum(axis=1, keepdims=True)))[np.ix_(shown, shown)]
    side = 3.5 + 0.3 * len(shown)
    (name, *names), font = select_font([name, *(labels[i] for i in shown.tolist())])
    names = _truncate_labels(names)
    with create_chart(1, 1, (side + 0.5, side)) as chart:
        (ax,) = chart.axes
        ax.imshow(fractions, cmap="Blues", vmin=0, vmax=1)
        for (i, j), count in np.ndenumerate(counts[np.ix_(shown, shown)]):
            colour = "white" if fractions[i, j] > 0.6 else "black"
            ax.text(j, i, str(count), ha="center", va="center", size=8, color=colour)
        ax.set_xticks(range(len(shown)), names, rotation=45, ha="right", **font)
        ax.set_yticks(range(len(shown)), names, **font)
        ax.set_ylabel(name, **font)
        ax.set(xlabel="predicted", title=title)
        ax.grid(False)
    return chart.png
