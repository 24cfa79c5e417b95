"""File name suffixes of the supported formats. This module imports nothing heavy."""

from pathlib import PurePath

IMAGE_SUFFIXES = (".png", ".apng", ".jpg", ".jpeg", ".tif", ".tiff", ".webp", ".bmp", ".gif", ".exr", ".hdr")
ARRAY_SUFFIXES = (".npy", ".npz")  # handled like in-memory arrays
NIFTI_SUFFIXES = (".nii", ".nii.gz")
MATLAB_SUFFIXES = (".mat",)
HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf", ".he5")
NETCDF_SUFFIXES = (".nc", ".nc4")
CONTAINER_SUFFIXES = MATLAB_SUFFIXES + HDF5_SUFFIXES + NETCDF_SUFFIXES  # like .npz, they hold named arrays
COMPRESSED_SUFFIXES = (".gz", ".xz", ".bz2", ".zst")
TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".dat", *COMPRESSED_SUFFIXES)
TABLE_SUFFIXES = (*TEXT_SUFFIXES, ".xlsx", ".xlsm", ".xls", ".ods", ".parquet")


def get_suffix(path: PurePath) -> str:
    """Return the lower-case suffix of `path`. The only compound suffix is .nii.gz."""
    double_suffix = "".join(path.suffixes[-2:]).lower()
    return double_suffix if double_suffix in NIFTI_SUFFIXES else path.suffix.lower()
