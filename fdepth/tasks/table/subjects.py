"""Detect a column that identifies repeated subjects, such as patients, as opposed to an ordinary category."""

import re
from collections.abc import Sequence

import numpy as np

from ...arrays import Array
from .columns import Column

MIN_NAMED_GROUPS, MIN_UNNAMED_GROUPS = 5, 10  # with and without a heading that names a subject
MIN_REPEATED_FRACTION = 0.05  # of the rows, whose subject has an earlier row
MIN_EXPLAINED_VARIANCE = 0.8  # of an input that is a trait of the subject
MAX_TRAIT_ROWS, MAX_TRAIT_COLUMNS = 20_000, 50  # these bound the cost
_ID = "(id|uid|uuid|no|nr|num|number|code|key)"
_SUBJECT_HEADING = re.compile(
    r"(\w+ (?=\w+ id$))?(patient|subj(ect)?|usubj|participant|person|individual|respondent|volunteer|donor|speaker"
    rf"|writer|user|customer|client|student|pupil|employee|player|athlete)"
    rf" ?({_ID}|name)?|[ps]?id"
)
_ID_HEADING = re.compile(rf".* {_ID}|nr")
_UNIT_HEADING = re.compile(  # subjects if they are numbered, and categories if they are named
    "animal|mouse|rat|chick|cow|pig|dog|bird|tree|plant|specimen|child|family|household|firm|unit|engine|machine|device"
)
_CATEGORY_HEADING = re.compile(
    r"\b(region|species|country|state|county|province|district|city|zone|area|zip|zipcode|post|postal|postcode|fips"
    r"|category|class|type|status|grade|level|treatment|year|quarter|month|week|day|hour|date|time|period|age)\b"
)


def split_heading(heading: str) -> str:
    """Return the lower-case words of `heading`, separated by spaces: `patient id` for PatientID."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading).lower()))


def has_subject_heading(column: Column) -> bool:
    return bool(_SUBJECT_HEADING.fullmatch(split_heading(column.name)))


def number_groups(column: Column) -> Array:
    """Return each row's group index, in the order of the column's values. A missing cell is a group by itself."""
    return np.unique(column.values, return_inverse=True, equal_nan=False)[1]


def find_subject_column(columns: Sequence[Column]) -> Column | None:
    """Return the column that identifies repeated subjects. Of several, prefer a subject's heading, then few groups."""
    found = [column for column in columns if _identifies_subjects(column, columns)]
    return min(found, key=lambda c: (not has_subject_heading(c), number_groups(c).max()), default=None)


def _identifies_subjects(column: Column, inputs: Sequence[Column]) -> bool:
    heading, is_named = split_heading(column.name), has_subject_heading(column)
    has_codes = all(re.search(r"\d", level) for level in column.levels)  # such as P017 or 17; a species has names
    has_id_heading = bool(_ID_HEADING.fullmatch(heading) or (has_codes and _UNIT_HEADING.fullmatch(heading)))
    if column.type == "date" or column.unit or (_CATEGORY_HEADING.search(heading) and not is_named):
        return False
    if np.fmax.reduce(column.values) < np.fmin.reduce(column.values) + MIN_NAMED_GROUPS - 1:  # such as 0 and 1
        return False
    run_count = 1 + np.count_nonzero(np.diff(column.values))
    is_plain_number = column.type == "number" and not (is_named or has_id_heading)
    if is_plain_number and (run_count > 0.6 * len(column.values) or (column.present % 1).any()):
        return False  # skips the sort for most columns
    groups = number_groups(column)
    sizes, row_count = np.bincount(groups), len(groups)
    has_repeats = len(sizes) <= (1 - MIN_REPEATED_FRACTION) * row_count and sizes.max() <= row_count / 2
    if not has_repeats or len(np.unique(column.present)) < (MIN_NAMED_GROUPS if is_named else MIN_UNNAMED_GROUPS):
        return False
    is_contiguous = run_count <= 1.1 * len(sizes)
    may_be_topic = heading == "subject" and not has_codes
    if (is_named and not may_be_topic) or (has_id_heading and is_contiguous):
        return True
    if is_plain_number:  # serial numbers
        is_identifier = is_contiguous and np.ptp(column.present) < 2 * len(sizes)
    else:
        is_identifier = is_named or has_id_heading or has_codes
    others = [other for other in inputs if other.type == "number" and other is not column][:MAX_TRAIT_COLUMNS]
    return bool(is_identifier) and any(_is_trait(groups, other.values, is_plain_number) for other in others)


def _is_trait(groups: Array, values: Array, must_be_unordered: bool) -> bool:
    """Return whether `values` hardly vary within `groups`, so that a model could recognize a group by them.

    With `must_be_unordered`, consecutive groups must not have similar values, as they do if the index is a quantity.
    """
    rows = np.flatnonzero(~np.isnan(values[:MAX_TRAIT_ROWS]))
    groups, ranks = np.unique(groups[rows], return_inverse=True)[1], np.unique(values[rows], return_inverse=True)[1]
    sizes = np.bincount(groups)
    if len(sizes) in (1, len(rows)) or not ranks.any():
        return False
    means = np.bincount(groups, ranks) / sizes
    within_variance = np.sum((ranks - means[groups]) ** 2) / (len(rows) - len(sizes))
    is_unordered = np.mean(np.diff(means) ** 2) > means.var()  # it is twice the variance for a random order
    return bool(
        within_variance < (1 - MIN_EXPLAINED_VARIANCE) * ranks.var() and (is_unordered or not must_be_unordered)
    )
