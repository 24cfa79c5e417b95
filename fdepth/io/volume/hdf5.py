"""Read a dataset of an HDF5 file with h5py. Data that the file keeps in other files is never opened."""

import contextlib
import io
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ... import limits
from ...arrays import Array, as_numbers
from ...errors import InputError, make_missing_package_error
from ..decoder_errors import convert_errors
from ..image.raster import DeclaredMissing
from ..metadata import Header
from ..selection import check_array, select_array
from .stack import Stack

DECODE_ERRORS = (OSError, RuntimeError, ValueError, KeyError, TypeError, OverflowError)


@contextlib.contextmanager
def open_hdf5(name: str, data: bytes) -> Iterator[Any]:
    """Open `data` as an `h5py.File`, and convert the library's exceptions to InputError."""
    try:
        import h5py
    except ImportError:
        raise make_missing_package_error(f"Reading {name}", "h5py") from None
    message = "is not an HDF5 file, or is damaged or truncated ({})."
    with convert_errors(name, message, *DECODE_ERRORS), h5py.File(io.BytesIO(data), "r") as file:
        yield file


def list_datasets(name: str, file: Any, array_name: str | None = None) -> dict[str, Any]:
    """Return the datasets that are stored in `file`, by path.

    A reference to another file is an error, since it may be the main data, unless `array_name` names a local dataset.
    """
    import h5py

    datasets, external_paths = {}, []

    def visit_link(path: bytes, link: Any) -> None:
        label = path.decode(errors="replace")
        if link.type == h5py.h5l.TYPE_HARD:
            if isinstance(node := file[path], h5py.Dataset):
                if node.is_virtual or node.external:  # even the shape of a virtual dataset may open its sources
                    external_paths.append(label)
                else:
                    datasets[label] = node
        elif link.type != h5py.h5l.TYPE_SOFT:
            external_paths.append(label)

    file.id.links.visit(visit_link, info=True)
    if external_paths and array_name not in datasets:
        raise InputError(
            f"{name} keeps {external_paths[0]!r} in another file, and fdepth reads only the file that it is given. "
            "Pass the file that has the data, or copy the data into this one."
        )
    return datasets


def read_dataset(name: str, dataset: Any) -> Array:
    import h5py

    check_array(name, dataset.shape, np.dtype(complex) if is_complex(dataset) else dataset.dtype)
    check_chunk_size(name, dataset.chunks or (), dataset.dtype)
    properties = dataset.id.get_create_plist()
    for filter_id, _, _, filter_name in map(properties.get_filter, range(properties.get_nfilters())):
        if not h5py.h5z.filter_avail(filter_id):
            raise InputError(
                f"{name} is compressed with the HDF5 filter {filter_id} {filter_name.decode(errors='replace')!r}, "
                "which is not installed. Save it with gzip compression."
            )
    return as_numbers(dataset[()], name)


def is_complex(dataset: Any) -> bool:
    return dataset.dtype.kind == "c" or dataset.dtype.names == ("real", "imag")


def check_chunk_size(name: str, chunk_shape: Any, dtype: np.dtype) -> None:
    """A chunk is decompressed whole, and can be larger than its dataset."""
    limits.check_limit(f"A chunk of {name}", math.prod(chunk_shape) * dtype.itemsize, "bytes", "Use smaller chunks.")


def read_hdf5(name: str, data: bytes, array_name: str | None) -> Stack:
    array_name = array_name and array_name.removeprefix("/")
    with open_hdf5(name, data) as file:
        datasets = list_datasets(name, file, array_name)
        shapes = {
            path: dataset.shape
            for path, dataset in datasets.items()
            if dataset.shape is not None and (dataset.dtype.kind in "biuf" or is_complex(dataset))
        }
        selected = select_array(name, shapes, array_name)
        array = read_dataset(f"{selected!r} in {name}", datasets[selected])
        fill_value = np.ravel(datasets[selected].attrs.get("_FillValue", []))
    has_fill_value = fill_value.size == 1 and fill_value.dtype.kind in "iuf"
    return Stack(array, Header(array=selected), DeclaredMissing(fill_value.item() if has_fill_value else None))
