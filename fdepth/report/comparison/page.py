"""The page of `fdepth compare`, and its section in a report."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from ...execution.reference_scoring import ReferenceScorer
from ...store.stored_run import StoredRun
from ..builder import PageBuilder
from ..markdown import escape
from . import tables
from .results import Comparison
from .sentences import describe_references, format_caption, format_findings, format_protocol

type Scorers = Mapping[str, ReferenceScorer]  # by the digest of the dataset


def add_scores(page: PageBuilder, comparison: Comparison, name: str) -> None:
    """Add the table and the findings. `name` is the stem of the table's files."""
    table, emphasis = tables.build_main_table(comparison)
    latex_path = page.add_table(name, table.replace(interpretation=format_caption(comparison)), emphasis)
    csv_path = page.attach(page.writer.tables_directory, name, "csv", tables.format_main_csv(comparison).encode())
    page.blocks += filter(None, [escape(format_findings(comparison))])
    page.blocks += [escape(describe_references(comparison))] if comparison.is_against_reference else []
    page.blocks.append(f"The table as {page.format_link('LaTeX', latex_path)} and {page.format_link('CSV', csv_path)}.")


def add_comparison(page: PageBuilder, comparison: Comparison, references: Scorers | None = None) -> None:
    """Add the table, the findings, the figures and the protocol.

    `references` is None in a report. Otherwise the models are evaluated, so each run must hold its source.
    """
    from .curves import iter_curve_figures

    def add_heading(text: str) -> None:
        page.blocks.append(f"{'###' if references is None else '##'} {text}")

    add_scores(page, ranking := comparison.ranking, "comparison")
    if references is not None and any(not record.diverged for record in comparison.records):
        add_heading("Reconstructions")
        _add_reconstructions(page, comparison, references)
    if ranking is not comparison:
        add_heading("Without the reference")
        add_scores(page, comparison, "comparison-without-reference")
    if figures := list(iter_curve_figures(comparison)):
        add_heading("Convergence")
        for figure in figures:
            page.add_figure("", figure)
    if len(comparison.sources) > tables.MAX_SOURCES_WITH_SD:
        add_heading("Scores by source")
        page.add_table("comparison-by-source", *tables.build_source_table(ranking))
    add_heading("Protocol")
    page.blocks += map(escape, format_protocol(comparison))
    page.add_table("comparison-settings", tables.build_settings_table(comparison))


def _iter_first_runs(comparison: Comparison, source: str) -> Iterator[tuple[str, StoredRun]]:
    """Yield the name and the first finished run of each method on `source`."""
    for method in comparison.methods:
        runs = method.candidates[source].runs if source in method.candidates else []
        if run := next((run for run in runs if not run.record.diverged), None):
            yield method.name, run


def _add_reconstructions(page: PageBuilder, comparison: Comparison, references: Scorers) -> None:
    """Add crops of the sources that are lattices of two or more axes, and the runs' previews of the others."""
    from ..figures.panels import MAX_FIGURE_SOURCES
    from .crops import build_reference_figure, build_source_figure

    if len(comparison.sources) > MAX_FIGURE_SOURCES:
        page.blocks.append(f"These are the first {MAX_FIGURE_SOURCES} of {len(comparison.sources):,} sources.")
    for source in comparison.sources[:MAX_FIGURE_SOURCES]:
        if not (runs := dict(_iter_first_runs(comparison, source))):
            continue
        first = next(iter(runs.values()))
        if scorer := references.get(first.record.dataset.digest):
            figure = build_reference_figure(source, scorer.aligned, runs)
            scorer.release()
        else:
            is_lattice = first.record.dataset.kind in ("image", "field")
            figure = build_source_figure(source, first.source.load(), runs) if first.source and is_lattice else None
        if figure:
            page.add_figure("", figure)
            continue
        for name, run in runs.items():
            if run.preview:
                caption = f"{name} on {source}, seed {run.record.config.training.seed}: {run.score_text}."
                page.add_image(f"fit-{source}-{name}", caption, run.preview.read_bytes())


def write_comparison_page(page: PageBuilder, comparison: Comparison, references: Scorers) -> Path:
    add_comparison(page, comparison, references)
    csv_path = page.writer.csv_path
    page.files[csv_path] = tables.format_runs_csv(comparison).encode()
    page.blocks.append(f"{page.format_link(csv_path.name, csv_path)} lists every run.")
    page.write()
    return page.writer.markdown_path
