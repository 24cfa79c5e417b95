"""Join the arrays of an .npz file into one table of points."""

import io
import zipfile
from typing import Any

import numpy as np

from .npy import read_array

POSITION_NAMES = ("x", "xy", "xyz", "points", "nodes", "coordinates", "coords", "positions", "vertices")


def join_point_arrays(name: str, data: bytes, has_points: bool) -> Any:
    """Return a DataFrame with a row for each point, or None if the arrays do not form one.

    DeepSDF's `pos` and `neg` are joined by rows. If `has_points`, arrays of one length are joined by columns.
    """
    try:
        members = [each[:-4] for each in zipfile.ZipFile(io.BytesIO(data)).namelist() if each.endswith(".npy")]
    except zipfile.BadZipFile:
        return None  # `read_array` reports it
    is_sdf = sorted(members) == ["neg", "pos"]
    if len(members) < 2 or not (is_sdf or has_points):
        return None
    import pandas as pd

    arrays = {member: read_array(name, ".npz", data, member)[0] for member in members}
    if is_sdf and all(array.shape[1:] == (4,) for array in arrays.values()):
        return pd.DataFrame(np.concatenate([arrays["pos"], arrays["neg"]]), columns=["x", "y", "z", "distance"])
    row_count = max(len(array) if array.ndim else 0 for array in arrays.values())
    matrices = {
        key: a.reshape(row_count, -1) for key, a in arrays.items() if a.shape[:1] == (row_count,) and a.ndim < 3
    }
    if not has_points or len(matrices) < 2:
        return None
    position = max(matrices, key=lambda key: (key.lower() in POSITION_NAMES, matrices[key].shape[1]))
    columns: dict[str, Any] = {}
    for key in (position, *(key for key in matrices if key != position)):
        prefix, matrix = "x" if key == position else f"{key}_", matrices[key]
        columns |= {f"{prefix}{i + 1}" if matrix.shape[1] > 1 else key: column for i, column in enumerate(matrix.T)}
    return pd.DataFrame(columns)
