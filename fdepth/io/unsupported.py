"""Known formats that fdepth does not read, each with a command that converts it. This module imports nothing heavy."""

import re
import shlex
from pathlib import Path, PurePath
from typing import NamedTuple

from ..errors import InputError
from .suffixes import COMPRESSED_SUFFIXES

SIGNATURE_BYTES = 512
ANALYZE_SIGNATURES = ((348).to_bytes(4, "little"), (348).to_bytes(4, "big"))  # the size of the header


class Conversion(NamedTuple):
    requirement: str  # the program or the Python packages that `command` needs
    command: str  # "{}" is the input's path
    result: str = "it"  # what is converted


def _run_python(packages: str, statements: str, result: str = "it") -> Conversion:
    return Conversion(packages and f"`pip install {packages}`", f'python -c "import sys, {statements}" {{}}', result)


def _convert_with_pandas(call: str, packages: str = "") -> Conversion:
    return _run_python(packages, f"pandas as pd; pd.{call}.to_csv('out.csv', index=False)")


SIMPLEITK = _run_python("SimpleITK", "SimpleITK as s; s.WriteImage(s.ReadImage(sys.argv[1]), 'out.nii.gz')")
DICOM_SERIES = Conversion("dcm2niix", "dcm2niix -z y -o . {}", "the series")
NIBABEL = Conversion("`pip install nibabel`", "nib-convert {} out.nii.gz")
GDAL = Conversion("GDAL", "gdal_translate {} out.tif")
VIDEO = Conversion(
    "FFmpeg", "ffmpeg -i {} -t 10 -vf scale=320:-1 -pix_fmt rgb24 out.apng", "its first 10 s, at a width of 320"
)
AUDIO = Conversion("FFmpeg", "ffmpeg -i {} out.wav")
IMAGE = Conversion("ImageMagick", "magick {}'[0]' out.tif")
MESH = Conversion("Assimp", "assimp export {} out.stl")
CAD = Conversion("Gmsh", "gmsh {} -2 -o out.stl")
VTK_GRID = _run_python(
    "pyvista",
    "numpy as np, pyvista; m = pyvista.read(sys.argv[1]).cell_data_to_point_data(); "
    "np.savez('out.npz', **{k: v.reshape(m.dimensions[::-1] + v.shape[1:]) for k, v in m.point_data.items()})",
    "its arrays",
)
VTK_SURFACE = _run_python("pyvista", "pyvista; pyvista.read(sys.argv[1]).triangulate().save('out.ply')", "its surface")
VTK_POINTS = _run_python(
    "pyvista",
    "pandas as pd, pyvista; m = pyvista.read(sys.argv[1]).cell_data_to_point_data(); "
    "pd.concat([pd.DataFrame(m.points, columns=[*'xyz']), "
    "*(pd.DataFrame(v).add_prefix(k) for k, v in m.point_data.items())], axis=1).to_csv('out.csv', index=False)",
    "its values, for --kind points",
)
FITS = _run_python("astropy", "numpy as np, astropy.io.fits as f; np.save('out.npy', f.getdata(sys.argv[1]))")
XARRAY_STATEMENTS = "xarray; xarray.open_dataset(sys.argv[1], engine='%s').to_netcdf('out.nc')"
LAS = _run_python(
    "'laspy[lazrs]'", "numpy as np, laspy; np.savetxt('out.xyz', laspy.read(sys.argv[1]).xyz)", "its points"
)

# The description completes "<file> is ...".
FORMATS: dict[str, tuple[str, Conversion]] = {
    suffix: (description, conversion)
    for description, suffixes, conversion in [
        ("a DICOM file", ".dcm .dicom .ima", SIMPLEITK._replace(result="it (for a whole series, pass its directory)")),
        ("an NRRD volume", ".nrrd .nhdr", SIMPLEITK),
        ("a MetaImage volume", ".mha .mhd", SIMPLEITK),
        ("an MRC volume", ".mrc", SIMPLEITK),
        ("a FreeSurfer MGH volume", ".mgh .mgz", NIBABEL),
        ("an Analyze or NIfTI pair", ".img", NIBABEL),
        ("a FITS file", ".fits .fit .fts", FITS),
        ("a GRIB file", ".grib .grib2 .grb .grb2", _run_python("xarray cfgrib netCDF4", XARRAY_STATEMENTS % "cfgrib")),
        ("a Zarr store", ".zarr", _run_python("xarray zarr netCDF4", XARRAY_STATEMENTS % "zarr")),
        ("an HDF4 file", ".h4 .hdf4", Conversion("GDAL", "gdal_translate -sds {} out.tif")),
        ("a GIS raster", ".bil .bsq .bip .hgt .vrt", GDAL),
        ("a VTK grid", ".vti .vtr .vts", VTK_GRID),
        ("a VTK surface", ".vtp", VTK_SURFACE),
        ("a VTK dataset", ".vtk .vtu", VTK_POINTS),
        ("an MP4 video", ".mp4 .m4v", VIDEO),
        ("a QuickTime video", ".mov", VIDEO),
        ("an AVI video", ".avi", VIDEO),
        ("a Matroska or WebM video", ".mkv .webm", VIDEO),
        ("an MPEG video", ".mpg .mpeg", VIDEO),
        ("AAC or MPEG-4 audio", ".m4a .aac", AUDIO),
        ("WMA audio", ".wma", AUDIO),
        ("a HEIF image", ".heic .heif", IMAGE),
        ("an AVIF image", ".avif", IMAGE),
        ("a JPEG 2000 image", ".jp2 .j2k", IMAGE),
        ("a JPEG XL image", ".jxl", IMAGE),
        ("a Photoshop image", ".psd", IMAGE),
        ("a Targa image", ".tga", IMAGE),
        ("a Netpbm image", ".pbm .pgm .ppm .pnm", IMAGE),
        (
            "a PFM image",
            ".pfm",
            Conversion("ImageMagick", "magick {} -define quantum:format=floating-point -depth 32 out.tif"),
        ),
        ("a text glTF scene", ".gltf", MESH),
        ("an FBX scene", ".fbx", MESH),
        ("a COLLADA scene", ".dae", MESH),
        ("a 3DS scene", ".3ds", MESH),
        ("a 3MF model", ".3mf", MESH),
        ("a STEP model", ".step .stp", CAD),
        ("an IGES model", ".iges .igs", CAD),
        ("a LAS point cloud", ".las .laz", LAS),
        ("a Feather table", ".feather .arrow", _convert_with_pandas("read_feather(sys.argv[1])", "pyarrow")),
        ("a Stata table", ".dta", _convert_with_pandas("read_stata(sys.argv[1])")),
        ("a JSON file", ".json", _convert_with_pandas("read_json(sys.argv[1])")),
        ("a JSON Lines file", ".jsonl .ndjson", _convert_with_pandas("read_json(sys.argv[1], lines=True)")),
        ("a ZIP archive", ".zip", Conversion("", "python -m zipfile -e {} out")),
        ("a tar archive", ".tar .tgz", Conversion("", "python -m tarfile -e {} out")),
    ]
    for suffix in suffixes.split()
}
RAW_SUFFIXES = (".raw", ".bin")
DECOMPRESSORS = {".gz": "gzip", ".xz": "xz", ".bz2": "bzip2", ".zst": "zstd"}


def check_format(path: Path, binary_suffixes: tuple[str, ...]) -> None:
    """Raise InputError if `path` is in a known unsupported format, or is a compressed file of `binary_suffixes`."""
    if found := _identify_directory(path) if path.is_dir() else _identify_file(path, binary_suffixes):
        description, (requirement, command, result) = found
        command = command.replace("{}", shlex.quote(f"./{path}" if str(path).startswith("-") else str(path)))
        action = f"With {requirement}, convert" if requirement else "Convert"
        raise InputError(f"{path.name} is {description}, which fdepth does not read. {action} {result}:\n{command}")


def _read_signature(path: Path) -> bytes:
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(SIGNATURE_BYTES)


def _is_text(head: bytes) -> bool:
    """Return whether `head` is several words of ASCII: some instruments save tables as .raw."""
    return re.fullmatch(rb"[ -~\t\r\n]*", head) is not None and len(head.split()) > 1


def _identify_directory(path: Path) -> tuple[str, Conversion] | None:
    if path.suffix.lower() == ".zarr":
        return FORMATS[".zarr"]
    first_file = next((child for child in path.iterdir() if not child.name.startswith(".")), path)
    return ("a DICOM directory", DICOM_SERIES) if _read_signature(first_file)[128:132] == b"DICM" else None


def _identify_file(path: Path, binary_suffixes: tuple[str, ...]) -> tuple[str, Conversion] | None:
    suffix, inner_suffix, head = path.suffix.lower(), PurePath(path.stem).suffix.lower(), _read_signature(path)
    if not head:
        return None
    if head[128:132] == b"DICM" and suffix not in binary_suffixes:  # DICOM files often have no suffix
        return FORMATS[".dcm"]
    if head.startswith(b"\x0e\x03\x13\x01"):
        return FORMATS[".hdf4"]
    if suffix == ".hdr" and head.upper().startswith((b"ENVI", b"BYTEORDER", b"NROWS", b"NCOLS")):
        data_paths = sorted(other for other in path.parent.iterdir() if path.stem in (other.stem, other.name))
        data_path = next((other for other in data_paths if other.name != path.name), path.with_suffix(".img"))
        return "an ENVI or Esri raster's header", GDAL._replace(
            command=GDAL.command.format(shlex.quote(str(data_path)))
        )
    if suffix == ".hdr" and head.startswith(ANALYZE_SIGNATURES):
        return FORMATS[".img"]
    if suffix == ".img" and not _read_signature(path.with_suffix(".hdr")).startswith(ANALYZE_SIGNATURES):
        return "an ERDAS or ENVI raster", GDAL
    if suffix == ".vtk" and (dataset := re.search(rb"DATASET\s+(POLYDATA|STRUCTURED|RECTILINEAR)", head)):
        return FORMATS[".vtp" if dataset[1] == b"POLYDATA" else ".vti"]
    if suffix == ".asc" and head.lower().startswith(b"ncols"):
        return "an Esri ASCII grid", GDAL
    if suffix in RAW_SUFFIXES and not _is_text(head):
        return "raw binary data", _make_raw_conversion(path.stem)
    if suffix in COMPRESSED_SUFFIXES and inner_suffix + suffix != ".nii.gz":
        if inner_suffix == ".tar":
            return FORMATS[".tar"]
        if inner_suffix in (*FORMATS, *RAW_SUFFIXES, *binary_suffixes):
            return f"a compressed {inner_suffix} file", Conversion("", f"{DECOMPRESSORS[suffix]} -dk {{}}")
    return FORMATS.get(suffix)


def _make_raw_conversion(stem: str) -> Conversion:
    """Use the size and type in a name such as "skull_256x256x128_uint8", where the first axis varies fastest."""
    size, dtype = re.search(r"\d+(x\d+)+", stem), re.search(r"u?int(8|16|32)|float(32|64)", stem)
    shape = ", ".join(str(int(side)) for side in reversed(size[0].split("x"))) if size else "DEPTH, HEIGHT, WIDTH"
    array = f"np.fromfile(sys.argv[1], '{dtype[0] if dtype else 'DTYPE'}').reshape({shape})"
    return _run_python("", f"numpy as np; np.save('out.npy', {array})", "it, with its type and shape")
