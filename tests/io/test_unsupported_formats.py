"""A known format that fdepth does not read is refused by name, with a conversion command."""

import shlex
import sys
from pathlib import Path

import numpy as np
import pytest

from fdepth.errors import InputError
from fdepth.io.unsupported import FORMATS
from fdepth.tasks.kinds import KINDS
from support.common import load_task

DICOM = bytes(128) + b"DICM"


@pytest.mark.parametrize(
    ("name", "data", "description", "command"),
    [
        ("slice.DCM", DICOM, "DICOM", "SimpleITK"),
        ("IM0001", DICOM, "DICOM", "SimpleITK"),
        ("my blob.nrrd", b"NRRD0004", "NRRD", "'my blob.nrrd'"),
        ("clip.mp4", b"\0\0\0\x18ftyp", "MP4", "ffmpeg -i clip.mp4"),
        ("flow.vtk", b"# vtk DataFile", "VTK", "pyvista"),
        ("scan.raw", bytes(200), "raw binary", "DEPTH, HEIGHT, WIDTH"),
        ("granule.hdf", b"\x0e\x03\x13\x01", "HDF4", "gdal_translate"),
        ("scan.hdr", b"\x5c\x01\0\0", "Analyze", "nib-convert"),
        ("cube.hdr", b"ENVI\n", "ENVI", "gdal_translate cube.img"),
        ("dem.asc", b"ncols 4\n", "Esri", "gdal_translate"),
        ("wave.nc.gz", b"\x1f\x8b", "compressed .nc", "gzip -dk wave.nc.gz"),
        ("data.tar.xz", b"\xfd7zXZ", "tar archive", "tarfile"),
    ],
)
def test_refusal_names_the_format_and_a_conversion(name, data, description, command):
    Path(name).write_bytes(data)
    for kind in (None, "field"):
        with pytest.raises(InputError, match=f"{description}.*does not read") as error:
            load_task(name, kind=kind)
        assert command in str(error.value).splitlines()[1]


def test_dicom_directory_is_identified():
    Path("series").mkdir()
    Path("series/1").write_bytes(DICOM)
    with pytest.raises(InputError, match="dcm2niix -z y -o . series"):
        load_task("series")


def test_raw_conversion_uses_the_shape_and_type_in_the_name(monkeypatch):
    volume = np.arange(2 * 3 * 4, dtype=np.uint16).reshape(2, 3, 4)
    volume.tofile("blob_4x3x2_uint16.raw")
    with pytest.raises(InputError) as error:
        load_task("blob_4x3x2_uint16.raw")
    _, _, program, path = shlex.split(str(error.value).splitlines()[1])
    monkeypatch.setattr(sys, "argv", ["-c", path])
    exec(program, {})
    np.testing.assert_array_equal(np.load("out.npy"), volume)


def test_text_table_named_raw_is_read_on_request():
    np.savetxt("log.raw", np.random.default_rng(0).random((30, 3)), "%.3f", header="x y z", comments="")
    assert load_task("log.raw", kind="points").kind == "points"


def test_no_supported_suffix_is_listed():
    assert not {suffix for kind in KINDS.values() for suffix in kind.suffixes} & set(FORMATS)
