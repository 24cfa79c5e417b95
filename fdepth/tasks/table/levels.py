"""Decide which spellings in a text column are one level, and whether NA is a level or a missing cell."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from typing import Literal

from ...io.tabular import parsing

_DOUBLED_LETTERS = re.compile(r"(?:(\w)\1+\W*)+")  # the key of a genotype or a rating, such as AaBb or Aaa
_TWO_LETTER_WORDS = {"no", "ok", "on", "up"}
_REGION_HEADING = re.compile("region|continent|country|market|territory", re.IGNORECASE)  # North America, or Namibia
_TO_ASCII = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | {0xA0: 0x20}  # full-width, and no-break space
MAX_CODE_LENGTH = 5


def normalize_level(level: str, match_case: bool = False) -> str:
    """Return a comparison key without the .0 that pandas appends to codes. A single letter always keeps its case."""
    level = unicodedata.normalize("NFC", level)
    if level.endswith(".0") and level[:-2].isdecimal():
        return level[:-2]
    return level if match_case or len(level) == 1 else level.casefold()


def simplify_spelling(level: str) -> str:
    """Return `level` after `_TO_ASCII`, without a final period. If that is a level too, they are the same one."""
    return level.translate(_TO_ASCII).removesuffix(".")


def is_case_significant(spellings: Iterable[str]) -> bool:
    """Return whether any `spellings` differ only in case without being evidently one word, as AA and Aa do."""
    by_key: dict[str, set[str]] = {}
    for spelling in spellings:
        by_key.setdefault(normalize_level(spelling), set()).add(normalize_level(spelling, match_case=True))
    return not all(_is_one_word(key, variants) for key, variants in by_key.items() if len(variants) > 1)


def _is_one_word(key: str, variants: set[str]) -> bool:
    if _DOUBLED_LETTERS.fullmatch(key):
        return False
    if len(key) == 2:  # NY and ny, but not CO and Co
        return key in _TWO_LETTER_WORDS or variants == {key, key.upper()}
    has_regular_case = all(text in (text.lower(), text.upper(), text.title(), text.capitalize()) for text in variants)
    return has_regular_case or (len(key) > MAX_CODE_LENGTH and not re.search(r"\d", key))  # McDonald, but not mPa


class LevelIndex:
    """Finds a spelling among known levels. It ignores case, unless two of the levels differ only in case."""

    def __init__(self, levels: Sequence[str], simplify: bool = True) -> None:
        self.simplify, self.match_case = simplify, has_case_variants(levels)
        self._indices = {normalize_level(level, self.match_case): index for index, level in enumerate(levels)}

    def get_index(self, level: str) -> int:
        """Return the index of `level`, or -1 if it is unknown."""
        index = self._indices.get(normalize_level(level, self.match_case), -1)
        if index < 0 and self.simplify:
            return self._indices.get(normalize_level(simplify_spelling(level), self.match_case), -1)
        return index


def has_case_variants(levels: Collection[str]) -> bool:
    return len(set(map(normalize_level, levels))) < len(levels)


def classify_na(spelling: str, others: Collection[str], heading: str) -> Literal["level", "ambiguous", "missing"]:
    """Classify a `spelling` of NA by the column's `others` levels: it is a level among codes such as EU, or Ca."""
    if spelling == "NA" and _REGION_HEADING.search(heading):
        return "level"
    convert_case = str.upper if spelling.isupper() else str.lower if spelling.islower() else str.title
    codes = [text for text in others if text.isalpha() and len(text) <= MAX_CODE_LENGTH and text == convert_case(text)]
    if 2 * len(codes) < len(others) or parsing.parse_booleans(codes):
        return "missing"
    lengths = {len(code) for code in codes if code.lower() not in _TWO_LETTER_WORDS}
    if 2 in lengths:
        return "level"
    return "ambiguous" if spelling.isupper() and len(codes) == len(others) and lengths - {1} else "missing"
