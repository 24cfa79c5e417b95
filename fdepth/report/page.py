"""Assemble the Markdown report with its figures and tables."""

import logging
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..files import as_path
from ..store.experiments import ExperimentRecord, list_stored_experiments
from ..store.run_store import RunStore
from ..store.schema import ReferenceScore
from . import sentences, tables
from .analysis.candidates import select_best
from .analysis.groups import group_comparable_runs
from .analysis.verdict import Latencies, Verdict, compute_verdicts
from .builder import PageBuilder, make_slug
from .comparison.page import add_comparison, add_scores
from .markdown import escape
from .outputs import ReportWriter
from .summary import compare_reference_scores, compare_unanswered_runs, load_latencies, serialize_verdicts
from .units import format_count


@dataclass
class Report:
    path: Path
    csv: Path | None
    figures: list[Path]
    tables: list[Path]  # as LaTeX
    verdicts: list[Verdict]
    damaged: list[str]

    def summary(self) -> dict[str, Any]:
        return {
            "path": str(self.path),
            "csv": self.csv and str(self.csv),
            "figures": list(map(str, self.figures)),
            "tables": list(map(str, self.tables)),
            "verdicts": serialize_verdicts(self.verdicts),
            "damaged": self.damaged,
        }


def write_report(results: str | os.PathLike[str] | None, output: str | os.PathLike[str] | None, format: str) -> Report:
    store = RunStore(results)
    writer = ReportWriter(as_path(output, "output") if output else store.root / "report.md", store)
    (runs, errors), experiments = store.scan(), list_stored_experiments(store)
    for error in errors:
        logging.getLogger("fdepth").warning("%s It is skipped.", error)
    if not runs and not experiments:
        raise InputError(f"There are no runs in {store.root}. Run `fdepth sweep SOURCE`, or pass another directory.")
    device, latencies = load_latencies(store)
    groups = group_comparable_runs(runs)
    verdicts = compute_verdicts(groups, latencies)

    has_estimates = any(verdict.estimates for verdict in verdicts)
    page = PageBuilder(writer, format, "How much depth does an encoding replace?" if has_estimates else "Results")
    if runs:
        _add_verdicts(page, verdicts, latencies)
        page.files[writer.csv_path] = tables.format_runs_csv(groups, latencies).encode()
        listing = f"{page.format_link(writer.csv_path.name, writer.csv_path)} lists {format_count(len(runs), 'run')}."
        is_timed = any(candidate.architecture in latencies for group in groups for candidate in group.candidates)
        device_note = f" Inference times are from {escape(device)}." if device and is_timed else ""
        page.blocks += ["## Method", sentences.describe_method(verdicts), listing + device_note]
        reference_scores = (ReferenceScore(**value) for value in store.list_cached_results("reference"))
        if ranking := compare_reference_scores(verdicts, reference_scores):
            page.add_heading("Against references")
            add_scores(page, ranking, "references")
    for experiment in experiments:
        _add_experiment(page, experiment, store)
    if errors:
        items = (f"- {escape(str(error).replace(f'{store.root}/', ''))}" for error in errors)
        page.blocks += ["## Skipped runs", "\n".join(items)]
    page.write()

    figures, latex_tables = page.list_files(writer.figures_directory), page.list_files(writer.tables_directory)
    csv_path = writer.csv_path if runs else None
    return Report(writer.markdown_path, csv_path, figures, latex_tables, verdicts, list(map(str, errors)))


def _add_verdicts(page: PageBuilder, verdicts: Sequence[Verdict], latencies: Latencies) -> None:
    from .figures.ablations import iter_cross_task_figures

    answered = [verdict for verdict in verdicts if verdict.estimates]
    if len(answered) == 1:
        page.blocks += map(escape, sentences.format_summary_paragraphs(answered[0]))
    if answered:
        page.add_table("answers", tables.build_overview_table(answered))
    for verdict in answered:
        _add_details(page, verdict, latencies, with_summary=len(answered) > 1)
    if (comparison := compare_unanswered_runs(verdicts)) and len(comparison.methods) > 1:
        page.add_heading("Comparison")
        add_comparison(page, comparison)
    for verdict in verdicts:
        if not verdict.estimates:
            _add_details(page, verdict, latencies, with_summary=True)
    if task_figures := list(iter_cross_task_figures([verdict.group for verdict in verdicts])):
        page.add_heading("Across tasks")
        for figure in task_figures:
            page.add_figure(figure.title.split(",")[0], figure)


def _add_details(page: PageBuilder, verdict: Verdict, latencies: Latencies, with_summary: bool) -> None:
    from .figures.ablations import iter_group_figures
    from .figures.costs import build_cost_figure
    from .figures.depths import build_depth_figure
    from .figures.pictures import build_picture_figure

    group = verdict.group
    prefix = make_slug(verdict.name)[:60] or "data"
    page.add_heading(group.title)
    if with_summary:
        page.blocks += map(escape, sentences.format_summary_paragraphs(verdict))
    for encoding_group in verdict.encoding_groups:
        page.add_figure(prefix, build_depth_figure(verdict, encoding_group.estimates[0]))
    if pictures := verdict.lead and build_picture_figure(verdict.lead):
        page.add_figure(prefix, pictures)
    else:
        for name, caption, preview in _iter_previews(verdict):
            page.add_image(f"{prefix}-fit-{name}", caption, preview.read_bytes())
    notes = (*map(sentences.describe_costs, verdict.estimates), sentences.describe_runs(verdict))
    page.blocks += map(escape, filter(None, notes))
    for estimate in verdict.estimates:
        page.add_table(f"{prefix}-against-{estimate.encoded.title}", tables.build_depth_table(estimate))
    page.add_table(f"{prefix}-models", tables.build_model_table(group, latencies))
    for figure in filter(None, (build_cost_figure(group), *iter_group_figures(group))):
        page.add_figure(prefix, figure)


def _iter_previews(verdict: Verdict) -> Iterator[tuple[str, str, Path]]:
    """Yield (name, caption, path) for the lead's encoded model, and for the matching or else best raw model."""
    lead = verdict.lead
    candidates = [lead.encoded, (lead.match or lead.best_raw).raw] if lead else []
    for candidate in candidates or [select_best(model.selected for model in verdict.group.models)]:
        for run in candidate.runs:
            if run.preview:
                caption = f"{candidate.title}, seed {run.record.config.training.seed}: {run.score_text}."
                yield candidate.name, caption, run.preview
                break


def _add_experiment(page: PageBuilder, experiment: ExperimentRecord, store: RunStore) -> None:
    page.add_heading(experiment.title)
    for table in experiment.tables:
        page.add_table(table.title or experiment.title, table)
    for path in experiment.get_figure_paths(store):
        if path.is_file() and not path.is_symlink():
            page.add_image(path.stem, experiment.figures[path.name], path.read_bytes())
