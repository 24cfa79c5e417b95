"""Neural tangent kernel spectra: at initialization, or of a stored run before and after training."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..core.config.options import Options
from ..core.config.run_config import Architecture
from ..core.nn.factory import build_model
from ..core.ntk import TangentKernel, compute_effective_rank, compute_spectrum
from ..core.types import Array
from ..errors import InputError
from ..execution.trainer import Trainer
from ..presets.recipes import RECIPES
from ..presets.sizing import resolve_architecture
from ..progress import Progress
from ..store import plugins
from ..store.experiments import ExperimentResult, Table
from ..store.loaded_model import LoadedModel


class KernelMeasurement(NamedTuple):
    """One model's kernel spectra over seeds, and a slice through its kernel."""

    label: str
    architecture: Architecture
    sigma: float | None
    spectra: Array  # [seeds, points]
    slice_x: Array  # the x coordinates of `kernel_slice`
    kernel_slice: Array
    published: float | None = None

    @property
    def ratios(self) -> Array:
        return self.spectra[:, 9] / self.spectra[:, 0]

    def to_dict(self) -> dict[str, Any]:
        return self.architecture.model_dump() | {
            "label": self.label,
            "sigma": self.sigma,
            "eigenvalues": np.median(self.spectra, axis=0).tolist(),
            "ratio_10_1": float(np.median(self.ratios)),
            "ratios": self.ratios.tolist(),
            "effective_rank": float(np.median([compute_effective_rank(values) for values in self.spectra])),
            "published_ratio_10_1": self.published,
        }


def measure_initial_kernels(
    requested: Sequence[tuple[Options, float | None]], points: int, seeds: int, progress: Progress
) -> ExperimentResult:
    x, measurements = np.linspace(0, 1, points, dtype=np.float32)[:, None], []
    for i, (options, published) in enumerate(requested):
        architecture = resolve_architecture(options, str(options.encoding), 1, 1)
        sigma = float(options.sigma) if "sigma" in architecture.component.options else None
        model, spectra, slices = build_model(architecture, sigma), [], []
        for seed in range(seeds):
            progress("Kernels", (i + seed / seeds) / len(requested), architecture.title)
            params = model.init(np.random.default_rng(seed))
            if not seed:
                kernel = TangentKernel(model, params, 1, 1)
            matrix = kernel(params, np.vstack([x, [[0.5]]]))
            spectra.append(compute_spectrum(matrix[:-1, :-1]))
            slices.append(matrix[-1, :-1] / matrix[-1, -1])
        label = architecture.title + (f", σ {sigma:g}" if sigma else "")
        arrays = np.array(spectra), x[:, 0], np.mean(slices, axis=0)
        measurements.append(KernelMeasurement(label, architecture, sigma, *arrays, published))
    flattest, steepest = (pick(measurements, key=lambda m: np.median(m.ratios)) for pick in (max, min))
    interpretation = (
        f"Gradient descent learns the tenth mode about {1 / np.median(flattest.ratios):,.3g} times slower than "
        f"the first in {flattest.label}"
    )
    if flattest is not steepest:
        interpretation += f", and {1 / np.median(steepest.ratios):,.0f} times slower in {steepest.label}"
    interpretation += "."
    title = f"At initialization: {points:,} points on [0, 1], medians over seeds ({seeds})"
    return _build_result("Neural tangent kernel", title, measurements, interpretation, ("x", "K(x, 0.5) / K(0.5, 0.5)"))


def measure_run_kernels(loaded: LoadedModel, points: int, progress: Progress) -> ExperimentResult:
    record, config, architecture = loaded.record, loaded.record.config, loaded.record.config.architecture
    progress("Kernels", 0)
    plugins.require_component(architecture)
    trainer = Trainer(loaded.load_task(), config.replace_architecture(spline=None))
    x = trainer.task.train.x
    x = x[np.random.default_rng(0).permutation(len(x))[:points]]
    if len(x) < 10:
        raise InputError(f"This run has {len(x)} training samples, and a tenth eigenvalue needs 10.")
    centre = int(np.linalg.norm(x - x.mean(axis=0), axis=1).argmin())
    distance = np.linalg.norm(x - x[centre], axis=1)
    trained = {name: loaded.params[name] for name in trainer.params}  # without any stored residuals
    kernel = TangentKernel(trainer.model, trained, architecture.inputs, trainer.forward(trained, x[:1]).shape[1])
    output_indices = range(record.output * architecture.outputs, (record.output + 1) * architecture.outputs)
    before, after = (kernel(params, x, output_indices) for params in (trainer.params, trained))
    order = np.argsort(distance)
    measurements = []
    for stage, matrix in (("before", before), ("after", after)):
        arrays = compute_spectrum(matrix)[None], distance[order], matrix[centre, order] / matrix[centre, centre]
        measurements.append(KernelMeasurement(f"{stage} training", architecture, config.sigma, *arrays))
    alignment = float((before * after).sum() / np.linalg.norm(before) / np.linalg.norm(after))
    ranks = [compute_effective_rank(m.spectra[0]) for m in measurements]
    interpretation = (
        f"Training takes the effective rank from {ranks[0]:.3g} to {ranks[1]:.3g}; "
        f"the two kernels' cosine similarity is {alignment:.2f}."
    )
    recipe = config.training.recipe
    if not RECIPES[recipe].is_published and architecture.depth and not architecture.is_module:
        interpretation += f" The {recipe} recipe zeroes the head, so the initial kernel is the head's alone."
    title = f"{architecture.title} on {record.origin.name}: "
    title += f"{len(x):,} training points, the mean of its outputs' kernels"
    heading = f"Neural tangent kernel of run {loaded.run.path.name}"
    axis_labels = ("distance from a central point c", "K(x, c) / K(c, c)")
    result = _build_result(heading, title, measurements, interpretation, axis_labels)
    return result._replace(values=result.values | {"id": record.id, "alignment": alignment})


def _build_result(
    heading: str, title: str, measurements: list[KernelMeasurement], interpretation: str, slice_axes: tuple[str, str]
) -> ExperimentResult:
    from ..plotting import create_chart, set_log_scale
    from ..report.figures.styles import get_encoding_style

    values = [m.to_dict() for m in measurements]
    rows = []
    for m, value in zip(measurements, values, strict=True):
        ratio_range = f"{m.ratios.min():.2g} to {m.ratios.max():.2g}" if len(m.ratios) > 1 else ""
        published = f"{m.published:.2g}" if m.published else ""
        rows.append([m.label, f"{value['ratio_10_1']:.2g}", ratio_range, published, f"{value['effective_rank']:.3g}"])
    columns = ["model", "λ₁₀/λ₁", "range", "published", "effective rank"]
    table = Table(title=title, columns=columns, rows=rows, interpretation=interpretation)
    encodings = list(dict.fromkeys(m.architecture.encoding for m in measurements))
    with create_chart(2 * len(encodings), max(2, len(encodings))) as chart:
        for encoding, top, bottom in zip(encodings, chart.axes, chart.axes[len(encodings) :], strict=False):
            for i, m in enumerate(m for m in measurements if m.architecture.encoding == encoding):
                dashes = ("-", "--", ":", "-.", (0, (5, 1, 1, 1, 1, 1)))[i]
                style = {"color": get_encoding_style(encoding)["color"], "linestyle": dashes}
                relative = np.median(m.spectra / m.spectra[:, :1], axis=0)
                top.plot(np.arange(1, len(relative) + 1), relative.clip(1e-12), label=m.label, **style)
                bottom.plot(m.slice_x, m.kernel_slice, **style)
            set_log_scale(top, "x")
            set_log_scale(top, "y")
            top.set(xlabel="i", ylabel="λᵢ / λ₁", ylim=(1e-9, 2))
            bottom.set(xlabel=slice_axes[0], ylabel=slice_axes[1])
        chart.add_legend()
    figure = ("spectra", "The kernel's spectrum, and a slice through it.", chart.png)
    return ExperimentResult(heading, [table], [figure], {"models": values})
