"""Maps a field's indices and values to a model's inputs and outputs, and writes the model to a file."""

import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from ...arrays import Array, Predict, ProgressCallback
from ...errors import InputError
from ...io.image.reader import ANIMATED_FORMATS
from ...io.image.writer import FORMATS, TIFF
from ...io.metadata import Header
from ...io.suffixes import ARRAY_SUFFIXES, NETCDF_SUFFIXES, NIFTI_SUFFIXES
from ...io.volume import netcdf, nifti
from ..data_transform import RenderQuery, check_suffix
from ..targets import make_channel_names
from .transform import LatticeTransform


class FieldTransform(LatticeTransform):
    limit_name = "voxels"

    shape: list[int]  # of the spatial axes
    channel_axis: int | None  # in the source's array
    header: Header

    @property
    def axis_lengths(self) -> dict[str, int]:
        return dict(zip("ijkl", self.shape, strict=False))

    @property
    def has_alpha(self) -> bool:
        return self.header.alpha

    @property
    def channel_names(self) -> tuple[str, ...]:
        return make_channel_names("value", self.channels)

    def select_spatial(self, entries: Any) -> list[Any]:
        """Drop the channel axis from `entries`, which has one entry per axis of the source array."""
        return [entry for axis, entry in enumerate(entries) if axis != self.channel_axis]

    @property
    def time_axis(self) -> int | None:
        axis_codes = self.select_spatial(self.header.axes)
        return axis_codes.index("T") if "T" in axis_codes else None

    @property
    def spacing(self) -> list[float]:
        """The sample spacing per axis. Time, and an axis of unknown spacing, use the smallest known spacing."""
        declared = self.select_spatial(self.header.spacing) or [0.0] * len(self.shape)
        lengths = [0.0 if axis == self.time_axis else step for axis, step in enumerate(declared)]
        smallest = min((step for step in lengths if step), default=1.0)
        return [float(f"{step or smallest:.6g}") for step in lengths]  # removes a float32 affine's rounding error

    def get_axis_scales(self, scale: float) -> list[float]:
        """An axis of length 1 has no variation to resample, so it keeps its length."""
        return [1.0 if side == 1 else scale for side in self.shape]

    def render(self, predict: Predict, query: RenderQuery, on_progress: ProgressCallback) -> Array:
        """Evaluate the model on a grid, and move the channels to their axis in the source array."""
        values = super().render(predict, query, on_progress)
        if self.channel_axis is None:
            return values
        return np.moveaxis(values.reshape(*values.shape[: len(self.shape)], self.channels), -1, self.channel_axis)

    def write(
        self, predict: Predict, query: RenderQuery, path: Path, out: Path, on_progress: ProgressCallback
    ) -> dict[str, Any]:
        """Labelled axes take the format's order, and others keep the source's."""
        suffix = check_suffix(path, _list_writable_suffixes(len(self.shape)), f"a field of {len(self.shape)} axes")
        if suffix in FORMATS and FORMATS[suffix] is not TIFF:
            if self.ranges and not FORMATS[suffix].is_linear:
                raise InputError(
                    f"This field has a separate range per channel, which {suffix} cannot store. Write a .tif."
                )
            shape, notes = self.write_image_file(predict, query, path, out, on_progress, self.type)
            return {"shape": shape, "notes": notes}

        ratios, notes = self.get_spacing_ratios(self.get_axis_coordinates(query)), self.get_georeferencing_notes(suffix)
        if self.channel_axis is not None:
            ratios.insert(self.channel_axis, 1.0)
        source = None
        if suffix in NIFTI_SUFFIXES:
            nifti.import_nibabel("Writing NIfTI")  # fail before the model is evaluated
            try:
                source = query.read_source() if self.header.nifti_text_hash and query.read_source else None
            except InputError as error:
                notes.append(
                    f"The header's text fields and extensions are omitted, since only the source has them. {error}"
                )
        elif suffix in NETCDF_SUFFIXES:
            netcdf.import_netcdf("Writing NetCDF")

        array = self.render(predict, query, on_progress)
        if suffix in NIFTI_SUFFIXES:
            array, fields = nifti.build_nifti(array, self.header, ratios, self.channel_axis)
            nifti.write_nifti(array, fields, source, suffix.endswith(".gz"), out)
        elif suffix in NETCDF_SUFFIXES:
            netcdf.write_netcdf(array, self.header, ratios, out)
        elif suffix in FORMATS:
            from ...io.image.tiff_writer import select_variant
            from ...io.volume.tiff_stack import write_tiff_stack

            header = select_variant(self.header, path)
            stack_shape, notes = write_tiff_stack(array, header, ratios, self.channel_axis, self.no_data, out)
            return {"shape": list(stack_shape), "notes": notes}
        else:
            _write_npz(array, self.header.array or "values", out)
            notes = []
        return {"shape": list(array.shape), "notes": notes}


def _list_writable_suffixes(axis_count: int) -> tuple[str, ...]:
    image_suffixes = [
        suffix
        for suffix, spec in FORMATS.items()
        if axis_count == 2 or (axis_count > 2 and spec is TIFF) or (axis_count == 3 and spec.name in ANIMATED_FORMATS)
    ]
    return (*ARRAY_SUFFIXES, *NIFTI_SUFFIXES, *NETCDF_SUFFIXES, *image_suffixes)


def _write_npz(array: Array, name: str, out: Path) -> None:
    """Write the archive directly: `np.savez` takes array names as keywords, so it rejects `name="file"`."""
    with zipfile.ZipFile(out, "w") as archive, archive.open(f"{name}.npy", "w", force_zip64=True) as member:
        np.save(member, array)
