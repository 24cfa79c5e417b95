"""Read delimited text, workbooks, Parquet files and DataFrames into a `Sheet`."""

import importlib
import io
import lzma
import zlib
from compression.zstd import ZstdError
from pathlib import PurePath

import pandas as pd

from ... import limits
from ...errors import InputError, make_missing_package_error
from ..decoder_errors import convert_errors
from .delimited import read_text, resolve_decimal_mark
from .dialect import SAMPLE_ROW_COUNT
from .sheet import ParseOptions, Sheet, clean_heading, make_unique_names

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
_COMPRESSION_FORMATS = {".gz": "gzip", ".xz": "lzma", ".bz2": "bz2", ".zst": "zstd"}  # modules of `compression`


def read_sheet(name: str, data: bytes, options: ParseOptions) -> Sheet:
    suffix = PurePath(name).suffix.lower()
    if suffix in WORKBOOK_SUFFIXES:
        from .workbook import read_workbook

        return read_workbook(name, data, options)
    if options.sheet:
        raise InputError(f"--sheet is for workbooks ({', '.join(WORKBOOK_SUFFIXES)}), and {name} is not one.")
    if suffix == ".parquet":
        return convert_data_frame(name, _read_parquet(name, data), options)
    return read_text(name, decompress(name, data, suffix), options)


def convert_data_frame(name: str, table: pd.DataFrame, options: ParseOptions | None = None) -> Sheet:
    """Convert `table` to a `Sheet`. A named or datetime index becomes a column."""
    _check_size(name, *table.shape)
    if any(table.index.names) or isinstance(table.index, pd.DatetimeIndex | pd.PeriodIndex | pd.TimedeltaIndex):
        table = table.reset_index(allow_duplicates=True)
    headings = pd.Index([_format_heading(label) for label in table.columns], dtype=object)
    if headings.has_duplicates:
        raise InputError(f"{name} has two columns named {headings[headings.duplicated()][0]!r}. Rename one.")
    names = make_unique_names(headings)
    cells = table.set_axis(names, axis=1).set_axis(range(1, len(table) + 1))
    categories = (name for name, dtype in zip(names, table.dtypes, strict=True) if dtype == "category")
    decimal = "point"
    if options and "comma" in (options.decimal, options.default_decimal):
        sample = cells[:SAMPLE_ROW_COUNT].itertuples(index=False, name=None)
        texts = ([cell if isinstance(cell, str) else "" for cell in row] for row in sample)
        decimal = resolve_decimal_mark(name, texts, ",", options)
    return Sheet(name, cells, decimal, categories=tuple(categories))


def _format_heading(label: object) -> str:
    return clean_heading(" ".join(map(str, label)) if isinstance(label, tuple) else str(label))


def _check_size(name: str, row_count: int, column_count: int) -> None:
    limits.check_limit(name, row_count, "rows", "Use a sample of them.")
    limits.check_limit(name, column_count, "columns", "Remove unneeded columns.")
    limits.check_limit(name, row_count * column_count, "table cells", "Use fewer rows or columns.")


def decompress(name: str, data: bytes, suffix: str) -> bytes:
    """Return `data` decompressed, or unchanged if `suffix` is not that of a compressed file."""
    if not (module_name := _COMPRESSION_FORMATS.get(suffix)):
        return data
    try:
        with importlib.import_module(f"compression.{module_name}").open(io.BytesIO(data)) as file:
            data = file.read(limits.LIMITS["bytes"] + 1)
    except (OSError, EOFError, zlib.error, lzma.LZMAError, ZstdError) as error:
        raise InputError(f"{name} is not a whole {module_name} file ({error}).") from error
    limits.check_limit(f"{name}, unpacked,", len(data), "bytes", "Use a part of it.")
    return data


def _read_parquet(name: str, data: bytes) -> pd.DataFrame:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise make_missing_package_error(name, "pyarrow") from None
    with convert_errors(name, "is not a Parquet file, or is damaged ({}).", pyarrow.ArrowException, OSError):
        metadata = pyarrow.parquet.read_metadata(pyarrow.BufferReader(data))
        _check_size(name, metadata.num_rows, metadata.num_columns)
        return pd.read_parquet(pyarrow.BufferReader(data))
