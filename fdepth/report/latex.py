"""Render tables as LaTeX, escaping user-provided names. The output needs the booktabs package."""

import re
import unicodedata

from ..store.experiments import Table
from .markdown import Emphasis

SYMBOLS = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*"},  # at the start of a row, they would be arguments of \\
    **{chr(ord("₀") + digit): f"$_{digit}$" for digit in range(10)},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
    "×": r"$\times$",
    "±": r"$\pm$",
    "†": r"\dag{}",
    "µ": r"$\mu$",
    "−": "$-$",
    "≤": r"$\le$",
    "≥": r"$\ge$",
}
COMMANDS = {"bold": "textbf", "underline": "underline"}
MINUS_PATTERN = re.compile(r"(?<!\S)-(?=\d)")
NUMBER_PATTERN = re.compile(r"(-?[\d,.]+(e[+-]\d+)?×?)?")
MAX_UNFITTED_WIDTH = 45  # characters, which fit one column of a two-column paper
# A table that exceeds the line gets a small font. If it still does, it is scaled; without graphicx, the font shrinks.
FIT_TEMPLATE = r"""\begingroup\def\fdepthtable{%
TABULAR}%
\sbox0{\fdepthtable}%
\ifdim\wd0>\linewidth \setlength{\tabcolsep}{3pt}\sbox0{\footnotesize\fdepthtable}\fi
\ifdim\wd0>\linewidth
  \ifdefined\resizebox \sbox0{\resizebox{\linewidth}{!}{\footnotesize\fdepthtable}}%
  \else \setlength{\tabcolsep}{1.5pt}\sbox0{\tiny\fdepthtable}\fi
\fi
\noindent\usebox0\endgroup"""


def _escape_character(character: str) -> str:
    """Return the LaTeX for `character`. Other letters, such as é, are left to LaTeX's UTF-8 input handling."""
    if unicodedata.category(character) == "Cc":
        return " "
    if "α" <= character <= "ω" and character not in "ος":
        letter = unicodedata.name(character).split()[-1].lower().replace("lamda", "lambda")
        return f"$\\{letter}$"
    return SYMBOLS.get(character, character)


def escape(text: str) -> str:
    escaped = "".join(map(_escape_character, MINUS_PATTERN.sub("−", unicodedata.normalize("NFC", text))))
    return re.sub("-(?=-)", "-{}", escaped)  # two hyphens would become a dash


def render_tabular(table: Table, emphasis: Emphasis | None = None) -> str:
    """Return a `tabular` environment to `\\input`, preceded by the title and interpretation as comments.

    A wide one is made to fit the line.
    """
    is_numeric = [all(NUMBER_PATTERN.fullmatch(row[i]) for row in table.rows) for i in range(len(table.columns))]
    alignment = "".join("r" if numeric or (i and emphasis is not None) else "l" for i, numeric in enumerate(is_numeric))
    cells = [list(map(escape, row)) for row in table.rows]
    for (row, column), style in (emphasis or {}).items():
        cells[row][column] = f"\\{COMMANDS[style]}{{{cells[row][column]}}}"
    header, *rows = (" & ".join(row) + r" \\" for row in (map(escape, table.columns), *cells))
    comments = [f"% {escape(text)}" for text in (table.title, table.interpretation) if text]
    lines = [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", header, r"\midrule", *rows, r"\bottomrule"]
    tabular = "\n".join([*lines, r"\end{tabular}"])
    width = sum(max(map(len, column)) + 2 for column in zip(table.columns, *table.rows, strict=True))
    return "\n".join(
        [*comments, tabular if width <= MAX_UNFITTED_WIDTH else FIT_TEMPLATE.replace("TABULAR", tabular), ""]
    )
