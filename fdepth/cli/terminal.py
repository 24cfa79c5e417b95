"""Terminal output. Everything is printed as plain text, so user-provided names are never parsed as markup."""

import contextlib
import json
import logging
import math
import sys
import time
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ..api.run import Run
    from ..progress import Progress
    from ..store.experiments import StoredExperiment, Table
    from ..store.schema import BaselineComparison, RunRecord

MIN_OUTLIER_RATIO = 1.5  # of the maximum error to its 99.9th percentile, from which a summary shows both


def print_json(value: dict[str, Any]) -> None:
    print(json.dumps(value, allow_nan=False, indent=1 if sys.stdout.isatty() else None))


def print_text(text: str = "", style: str = "") -> None:
    """Print a paragraph, wrapped on a terminal. A pipe skips importing rich, which takes 10% of a cached fit's time."""
    if not sys.stdout.isatty():
        print(text)
        return
    from rich.console import Console
    from rich.text import Text

    Console(highlight=False).print(Text(text, style))


def print_error(text: str) -> None:
    """Print to standard error. On a terminal, wrap long lines at word boundaries."""
    if sys.stderr.isatty():
        import shutil
        import textwrap

        width = shutil.get_terminal_size().columns
        wrapper = textwrap.TextWrapper(width, break_long_words=False, break_on_hyphens=False)
        text = "\n".join(map(wrapper.fill, text.splitlines()))
    print(text, file=sys.stderr)


def install_log_handler() -> None:
    class StderrHandler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            print_error(record.getMessage())

    logging.getLogger("fdepth").addHandler(StderrHandler(logging.WARNING))


def print_fields(rows: Sequence[tuple[str, str]]) -> None:
    """Print aligned (label, text) rows. They are not wrapped, so that a path can be copied."""
    width = max(len(label) for label, _ in rows)
    for label, text in rows:
        print(f"  {label:<{width}}  {text}")


def print_table(columns: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    nonempty = [i for i in range(len(columns)) if any(row[i] for row in rows)]
    rich_table = Table(
        *(Column(Text(columns[i]), overflow="fold") for i in nonempty),
        box=box.SIMPLE_HEAD,
        show_edge=False,
        pad_edge=False,
        collapse_padding=True,
    )
    for row in rows:
        rich_table.add_row(*(Text(row[i]) for i in nonempty))
    Console(width=None if sys.stdout.isatty() else 240).print(rich_table)


def print_titled_table(result_table: Table) -> None:
    print_text(result_table.title, "bold")
    print_table(result_table.columns, result_table.rows)
    print_text(f"{result_table.interpretation}\n")


def print_experiment(result: StoredExperiment, as_json: bool) -> None:
    if as_json:
        print_json(result.summary())
        return
    for result_table in result.record.tables:
        print_titled_table(result_table)
    print_fields([("figure", str(path)) for path in result.figures])


def format_duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def print_run_summary(run: Run) -> None:
    from ..api.advice import get_advice, get_constant_warning
    from ..metrics import METRICS

    record, config, metric = run.record, run.record.config, METRICS[run.record.dataset.metric]
    if warning := get_constant_warning(record):
        print_text(warning, "bold red")
    title = f"{record.origin.name}: {config.title}"
    print_text(f"{title} (from the cache)" if run.cached and not run.is_model_file else title, "bold")
    for note in (*record.dataset.notes, *(record.reference.notes if record.reference else ())):
        print_text(note)
    if record.diverged:
        rows = [("diverged", f"by step {record.step}")]
    elif record.baseline_comparison and record.dataset.kind == "table":
        rows = _format_comparison_rows(record, record.baseline_comparison)
    elif run.is_model_file:
        rows = [("score as stored", run.score_text)]
    elif config.training.holdout:
        scores = f"{metric.format_score(record.test)} (validation: {metric.format_score(record.val)})"
        rows = [
            (f"held-out {metric.label}", scores),
            (record.baseline.name, f"{metric.format_score(record.baseline.test)}, from the same training samples"),
        ]
    else:
        score = metric.format_score(record.train)
        rows = [(f"training {metric.label}", f"{score}: a training score, since nothing was held out")]
    rows += format_measure_rows(record.measures, record.dataset.kind == "table")
    rows += _format_reference_rows(record)
    if config.sigma:
        in_hertz = f", which is {record.sigma_hz:,.3g} Hz" if record.sigma_hz else ""
        rows.append(("σ", f"{config.sigma:g} cycles per unit{in_hertz}"))
    if config.training.tv_weight is not None:
        rows.append(("total variation", f"weight {config.training.tv_weight:g}"))
    if config.training.init:
        kept = ", whose weights are kept: further training did not improve them" if not record.step else ""
        rows.append(("started from", f"{config.training.init[:16]}{kept}"))
    in_bfloat16 = ", with bfloat16 matmuls" if record.in_bfloat16 else ""
    training = config.training
    recipe = (
        f"{training.recipe}: {training.steps:,} steps of {training.batch_size:,}, "
        f"{training.optimizer} at {training.lr:g}, seed {training.seed}"
        f"{', distilled from boosting' if training.distilled else ''}"
    )
    rows += [
        ("parameters", _format_sizes(run)),
        ("recipe", "solved directly" if config.architecture.is_spline else recipe),
        ("training time", f"{format_duration(record.train_seconds)} on {record.device}{in_bfloat16}"),
        ("run", f"{run.path.name}, named {run.name}" if run.name else run.path.name),
    ]
    paths = {"preview": run.preview, "animation": run.animation}
    print_fields(rows + [(label, str(path)) for label, path in paths.items() if path])
    if advice := get_advice(record):
        print_text(advice)


def _format_reference_rows(record: RunRecord) -> list[tuple[str, str]]:
    from ..metrics import METRICS

    if not (reference := record.reference):
        return []
    metric, baseline = METRICS[reference.metric], reference.baseline
    samples = f", from {record.trained_fraction:.0%} of the source's samples" * (record.trained_fraction < 1)
    rows = [(f"reference {metric.label}", f"{metric.format_score(reference.score)} against {reference.name}{samples}")]
    if baseline.test is not None:
        rows.append(
            (baseline.name, f"{metric.format_score(baseline.test)} against {reference.name}, from every sample")
        )
    return rows


def format_measure_rows(measures: dict[str, float], is_table: bool) -> list[tuple[str, str]]:
    """Return a row for each measure. The error's 99.9th percentile is shown only if it is far below the maximum."""
    from ..metrics import MAX_ERROR, TAIL_ERROR

    rows, tail_error = [], measures.get(TAIL_ERROR, math.inf)
    for label, value in measures.items():
        if label.startswith(MAX_ERROR):
            text = f"{_format_significant(value)} in the source's units"
            if label == MAX_ERROR and value > MIN_OUTLIER_RATIO * tail_error:
                text += f" (99.9th percentile: {_format_significant(tail_error)})"
            rows.append((label.replace(MAX_ERROR, "maximum error", 1), text))
        elif label != TAIL_ERROR:
            rows.append((label, _format_significant(value) if is_table else f"{value:.4f}"))
    return rows


def _format_significant(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.5 else f"{value:#.3g}"


def _format_comparison_rows(record: RunRecord, comparison: BaselineComparison) -> list[tuple[str, str]]:
    """Return the score rows, rounded to the second significant digit of each interval's width. The rest is noise."""
    from ..metrics import METRICS
    from ..store.schema import CONFIDENCE_LEVEL

    def format_number(value: float | None, width: float = comparison.high - comparison.low, sign: str = "") -> str:
        decimals = max(0, 1 - math.floor(math.log10(width))) if width else 0
        return f"{value:{sign}z,.{decimals}f}" if decimals < 9 and width < 1e12 else f"{value:{sign}.4g}"

    metric = METRICS[record.dataset.metric]
    interval = f"{CONFIDENCE_LEVEL:.0%} interval {format_number(comparison.low)} to {format_number(comparison.high)}"
    difference, low, high = (
        format_number(value, comparison.difference_high - comparison.difference_low, "+")
        for value in (comparison.difference, comparison.difference_low, comparison.difference_high)
    )
    outcome = "too close to call" if comparison.outcome == "undecided" else f"this fit is {comparison.outcome}"
    return [
        (f"held-out {metric.label}", f"{format_number(record.test)} on {comparison.rows:,} test rows ({interval})"),
        ("validation", format_number(record.val)),
        (record.baseline.name, f"{format_number(record.baseline.test)}, from the same training samples"),
        ("difference", f"{difference} ({low} to {high}): {outcome}"),
    ]


def _format_sizes(run: Run) -> str:
    """Describe the size of the model and of the source."""
    from rich.filesize import decimal

    record, source = run.record, []
    if record.source_value_count:
        source.append(f"{record.source_value_count:,} values")
    if run.source_bytes:
        source.append(f"a file of {decimal(run.source_bytes)}")
    model = f"{record.params:,} ({decimal(record.model_bytes)})"
    return f"{model}, for {' in '.join(source)}" if source else model


@contextlib.contextmanager
def show_progress() -> Iterator[Progress]:
    """Yield a callback that draws transient progress bars on standard error, if that is a terminal."""
    worker_bars: dict[int, tuple[Any, str, float, float]] = {}  # task id, label, start time, start fraction
    bars: Any = None

    def report_progress(label: str, fraction: float, note: str = "", worker_index: int = 0) -> None:
        nonlocal bars
        if not sys.stderr.isatty():
            return
        bars = bars or stack.enter_context(_create_progress_bars())
        state = worker_bars.get(worker_index)
        if not state or state[1] != label or not fraction:
            task_id = state[0] if state else bars.add_task(label, total=1, note="")
            worker_bars[worker_index] = (task_id, label, time.monotonic(), fraction)
        task_id, _, start_time, start_fraction = worker_bars[worker_index]
        completed = fraction - start_fraction
        seconds_left = (time.monotonic() - start_time) * (1 - fraction) / completed if completed > 0.01 else None
        notes = [note, f"{format_duration(seconds_left)} left" if seconds_left and not worker_index else ""]
        description = f"  {label}" if worker_index else label
        bars.update(task_id, description=description, completed=fraction, note=", ".join(filter(None, notes)))

    with contextlib.ExitStack() as stack:
        yield report_progress


def _create_progress_bars() -> Any:
    from rich import progress as rich
    from rich.console import Console

    description, note = (rich.TextColumn(f"{{task.{name}}}", markup=False) for name in ("description", "fields[note]"))
    return rich.Progress(
        rich.SpinnerColumn(),
        description,
        rich.BarColumn(20),
        note,
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
