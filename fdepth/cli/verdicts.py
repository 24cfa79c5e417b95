"""Print verdicts to the terminal."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from . import terminal
from .compare import print_comparison

if TYPE_CHECKING:
    from ..report.analysis.verdict import Verdict


def print_verdicts(verdicts: Sequence[Verdict]) -> None:
    """Print each equivalent depth with its table. The runs that give none follow in one table of scores."""
    from ..report.sentences import SKIP_MESSAGES, format_summary_paragraphs
    from ..report.summary import compare_unanswered_runs
    from ..report.tables import build_summary_table

    for verdict in verdicts:
        if verdict.lead:
            for index, paragraph in enumerate(format_summary_paragraphs(verdict)):
                terminal.print_text(f"{paragraph}\n", "" if index else "bold")
            table = build_summary_table(verdict, verdict.lead)
            terminal.print_table(table.columns, table.rows)
            terminal.print_text(f"{table.interpretation}\n")
    if comparison := compare_unanswered_runs(verdicts):
        print_comparison(comparison)
        if not any(verdict.lead for verdict in verdicts):
            for reason in dict.fromkeys(verdict.skip_reason for verdict in verdicts if verdict.skip_reason):
                terminal.print_text(SKIP_MESSAGES[reason])
