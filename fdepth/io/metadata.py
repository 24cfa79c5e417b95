"""The metadata of an image or a field."""

import math
from typing import Any, Literal

from ..core.config.frozen_model import FrozenModel

TO_METRES = {"pm": 1e-12, "Å": 1e-10, "nm": 1e-9, "µm": 1e-6, "mm": 1e-3, "cm": 1e-2, "inch": 0.0254, "m": 1, "km": 1e3}


class Header(FrozenModel):
    """A file's metadata. It is stored with the run, and copied to predictions."""

    # `axes` and `spacing` are either empty or have one entry per array axis.
    axes: str = ""  # tifffile's labels: T is time, C channels, S the samples of a pixel, and Q unknown
    spacing: list[float] = []  # in `unit`, or in seconds along time; 0 if unknown
    unit: str = ""
    colour: bool = False  # the channels are RGB, RGBA, or grayscale with alpha
    alpha: bool = False  # the last channel is alpha
    profile: str = ""  # a field's ICC profile, in Base64
    channel_names: list[str] = []
    labels: bool = False  # the file declares that its values are class codes
    palette: list[list[int]] = []  # the 8-bit RGB colour of each value, if the values are class codes
    affine: list[list[float]] = []  # maps the first three indices to scanner coordinates
    nifti: str = ""  # the NIfTI header without its free text, in Base64
    nifti_text_hash: str = ""  # identifies that text and the extensions, which are read from the source on writing
    tiff: Literal["plain", "imagej", "ome"] | None = None
    geotiff: dict[str, Any] = {}  # the georeferencing tags, keyed by name
    no_data: str = ""  # the text of the GDAL_NODATA tag
    lookup_table: list[list[int]] = []  # ImageJ's 256 display colours
    calibration: dict[str, Any] = {}  # ImageJ's value calibration: cf, c0 to c4, vunit and zeroclip
    uncalibrated_dtype: str = ""  # the dtype in the file, if `calibration` has been applied to the values
    durations: list[float] = []  # of an animation's frames, in milliseconds
    plays: int = 0  # an animation's play count; 0 loops indefinitely
    array: str | None = None  # the member name in an .npz
    netcdf: dict[str, Any] = {}  # the dimensions, coordinates and attributes of a NetCDF variable


def sanitize_spacing(value: float) -> float:
    return float(value) if 0 < value < math.inf else 0.0


def resolve_axis_labels(axes: str, channel_axis: int | None) -> str:
    """Return one distinct label of XYZTC for each of `axes`, or "" if X and Y are not both among the spatial axes.

    An axis with any other label becomes Z, or else T.
    """
    labels = ["C" if index == channel_axis else label if label in "XYZT" else "" for index, label in enumerate(axes)]
    unused_labels = [label for label in "TZ" if label not in labels]
    for index in reversed(range(len(labels))):
        if unused_labels and not labels[index]:
            labels[index] = unused_labels.pop()
    resolved = "".join(labels)
    return resolved if len(set(resolved)) == len(axes) and {"X", "Y"} <= set(resolved) else ""
