"""Decode the bytes of a text file."""

import math

from charset_normalizer import from_bytes

from ..errors import InputError

# The encodings that Excel saves. Numeric data has too few words to distinguish other code pages from these.
ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]


def decode_text(name: str, data: bytes) -> str:
    """Return `data` as text without a byte-order mark. `name` identifies the file in the error message."""
    # The library scores samples as prose, which data is not. With a minimal sample it accepts whatever decodes.
    match = from_bytes(
        data, steps=1, chunk_size=1, threshold=math.inf, cp_isolation=ENCODINGS, preemptive_behaviour=False
    ).best()
    if match is None:
        raise InputError(f"{name} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
    return str(match)
