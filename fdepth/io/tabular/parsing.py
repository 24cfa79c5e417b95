"""Parse numbers, times of day, booleans and missing-value markers. An ambiguous cell raises an error."""

import re
from collections.abc import Collection, Iterable

import numpy as np

from ...arrays import Array
from ...errors import InputError

SECONDS_PER_DAY = 86_400
MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "?"}
MISSING_NUMBER = MISSING | {"none", "nil", "-", "--", "\u2013", "\u2014", ".", "missing", "n.a.", "nat", "<na>"}
MISSING_NUMBER |= {"#div/0!", "#value!", "#num!", "#ref!"}
# These are missing values in numeric and date columns, but may be levels in text columns.
_MISSING_MARKER = re.compile(
    r"[*#.:/_-]+|#[a-z]+[!?]|-nan|n\.?[ad]\.?|n/[de]|(?-i:MM)|unknown|no ?data|not available|\\n", re.IGNORECASE
)
_PLAIN_NUMBER = re.compile(r"[+-]?\d+\.?\d*")
_BOOLEANS = ({"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}, {"y": 1.0, "n": 0.0}, {"t": 1.0, "f": 0.0})
_SEPARATORS = {"point": (".", ","), "comma": (",", ".")}
_NUMBER_REGEXES = {
    decimal: re.compile(
        rf"(?P<open>\()?(?P<sign>[+-]?)[$€£¥₹]? ?(?P<inner>-?)"
        rf"(?P<digits>(?:[1-9]\d{{0,2}}(?:[{group} ']\d{{2,3}})*[{group} ']\d{{3}}|\d+)(?:[{mark}]\d*)?|[{mark}]\d+)"
        rf"(?:(?:[eE]|[dD](?=[+-]))(?P<power>[+-]?\d+))?(?P<last>-?) ?"  # Fortran writes D
        rf"(?P<unit>[%$€£¥₹]|[A-Za-z°µ][A-Za-z/²³]{{0,4}})?(?(open)\))[*#†]{{0,3}}"  # optional footnote marker
    )
    for decimal, (mark, group) in _SEPARATORS.items()
}
TO_ASCII = str.maketrans({"\u2212": "-", "\u00a0": " ", "\u202f": " ", "\u2009": " ", "\u2019": "'"})
TO_ASCII |= {0xFF0E: ".", 0xFF0C: ",", 0xFF0D: "-"}  # full-width East Asian punctuation
_MONTH = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
PERIOD = r"\d{4}[-/ ]?(Q[1-4]|M[01]\d)$|Q[1-4][-/ ]\d{4}$"  # a quarter, or a month such as 2024M01
_DATE = re.compile(
    rf"\d{{4}}[-/]\d\d?$|\d\d?[-/]\d{{4}}$|\d{{1,4}}([-/.]) ?\d\d?\1 ?\d{{1,4}}([ T,]|$)|{PERIOD}"
    rf"|\d{{4}}[- ]({_MONTH})[a-z]*$"
    rf"|(?=.*\d\d)([a-z]+,? )?(\d+[a-z]{{0,2}}[-/ .]+)?({_MONTH})[a-z]*[-/ .,]+\d",
    re.IGNORECASE,
)
_TIME = re.compile(r"(\d{1,4})(?::|\.(?=\d\d\.))([0-5]\d)(?:[:.](\d\d(?:\.\d+)?))?(?: ?([ap])\.?m\.?)?", re.IGNORECASE)


def parse_number(cell: str, decimal: str) -> tuple[float, str] | None:
    """Return the value and unit of `cell`, or None if it is not a number with the decimal mark `decimal`."""
    match = _NUMBER_REGEXES[decimal].fullmatch(cell.translate(TO_ASCII))
    if match is None:
        return (float(cell), "") if cell.lower().lstrip("+-") in ("inf", "infinity") else None
    mark = _SEPARATORS[decimal][0]
    value = float(re.sub(rf"[^\d{mark}]", "", match["digits"]).replace(mark, ".") + f"e{match['power'] or 0}")
    is_negative = match["open"] or "-" in (match["sign"], match["inner"], match["last"])
    unit = match["unit"] or ""
    return -value if is_negative else value, unit if any(c.isalpha() for c in unit) else ""


def is_date(cell: str) -> bool:
    return bool(_DATE.match(cell))


def is_missing(cell: str) -> bool:
    """Return whether `cell` marks a missing number or date."""
    return cell.lower() in MISSING_NUMBER or bool(_MISSING_MARKER.fullmatch(cell))


def is_value(cell: str) -> bool:
    """Return whether `cell` is a number, date or time, as opposed to a name."""
    if _PLAIN_NUMBER.fullmatch(cell) or is_date(cell) or _TIME.fullmatch(cell):
        return True
    return any((parsed := parse_number(cell, mark)) and not parsed[1] for mark in _SEPARATORS)


def detect_decimal_mark(name: str, columns: Collection[Iterable[str]], separator: str, default: str | None) -> str:
    """Return the decimal mark that most numeric columns imply, or `default`. 1,234 is ambiguous; $1,234 is not."""
    if separator != ";" and not any(re.search(r",\d", " ".join(column)) for column in columns):
        return "point"
    votes, ambiguous = dict.fromkeys(_SEPARATORS, 0), []
    for column in columns:
        marked = (cell for cell in column if "," in cell or "." in cell)
        parsed = [(cell, parse_number(cell, "point"), parse_number(cell, "comma")) for cell in marked]
        if 2 * sum(bool(point or comma) for _, point, comma in parsed) <= len(parsed):
            continue
        evidence = ["point" if point else "comma" for _, point, comma in parsed if bool(point) != bool(comma)]
        evidence += ["point" for cell, point, _ in parsed if point and re.search(r"[$£] ?\d+,", cell)]
        if evidence:
            votes[max(votes, key=evidence.count)] += 1
        else:
            ambiguous += [cell for cell, point, comma in parsed if point != comma and ("," in cell or separator == ";")]
    if not ambiguous or any(votes.values()):
        return max(votes, key=votes.__getitem__)
    if default:
        return default
    raise InputError(f"In {name}, {ambiguous[0]!r} may hold decimals or thousands. Pass --decimal point or comma.")


def parse_booleans(cells: list[str]) -> list[float] | None:
    """Return the cells as 1 and 0, or None unless all are booleans such as yes and no."""
    mapping = next((mapping for mapping in _BOOLEANS if all(cell.lower() in mapping for cell in cells)), None)
    return [mapping[cell.lower()] for cell in cells] if mapping else None


def parse_times(cells: list[str]) -> Array | None:
    """Return seconds if every cell is a time of day or a duration, such as 9:30, 9:30 pm or 09:30:15."""
    if not all(map(_TIME.fullmatch, cells)):
        return None
    seconds = []
    for cell in cells:
        ((hour, minute, second, meridiem),) = _TIME.findall(cell)
        hours = int(hour) % 12 + 12 * (meridiem in "pP") if meridiem else int(hour)
        seconds.append(3600 * hours + 60 * int(minute) + float(second or 0))
    return np.array(seconds)
