"""Arrays in MATLAB, HDF5 and delimited text files."""

import sys
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

from fdepth import limits
from fdepth.errors import InputError
from fdepth.io.volume.reader import read_stack
from support.common import load_task

WAVE = np.sin(np.add.outer(np.arange(12) / 3, np.arange(16) / 5))
MATLAB_VARIABLES = {"x": np.arange(16.0)[None], "t": np.arange(12.0)[:, None], "u": WAVE}


def read_file(name, array_name=None):
    return read_stack(name, Path(name).suffix, Path(name).read_bytes(), array_name)


def save_matlab_7_3(name, variables):
    """Write HDF5 with MATLAB's 128-byte header in the user block, and with reversed axes."""
    with h5py.File(name, "w", userblock_size=512) as file:
        for key, value in variables.items():
            for path, array in (
                {f"{key}/{k}": v for k, v in value.items()}.items() if type(value) is dict else [(key, value)]
            ):
                file.create_dataset(path, data=array.T).attrs["MATLAB_class"] = np.bytes_("double")
        file.create_dataset("title", data=np.ones((20, 20), np.uint16)).attrs["MATLAB_class"] = np.bytes_("char")
    with open(name, "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\x02IM")


def save_hdf5(name, variables):
    with h5py.File(name, "w") as file:
        for key, value in variables.items():
            file.create_dataset(key, data=value, compression="gzip")


MATLAB_WRITERS = {
    "5": savemat,
    "7": lambda name, variables: savemat(name, variables, do_compression=True),
    "7.3": save_matlab_7_3,
}


@pytest.mark.parametrize("version", MATLAB_WRITERS)
def test_matlab_array_keeps_its_axis_order(version):
    MATLAB_WRITERS[version]("a.mat", MATLAB_VARIABLES)
    task = load_task("a.mat")
    np.testing.assert_array_equal(task.values[..., 0], WAVE)
    assert task.header.array == "u"
    assert read_file("a.mat", "x").array.shape == (16,)

    MATLAB_WRITERS[version]("a.mat", MATLAB_VARIABLES | {"result": {"v": 2 * WAVE}})
    with pytest.raises(InputError, match=r"several arrays: .*result.v \[12, 16\].* --array"):
        load_task("a.mat")
    np.testing.assert_array_equal(read_file("a.mat", "result.v").array, 2 * WAVE)


@pytest.mark.parametrize("name", ["a.mat", "a.h5"])
def test_array_option_selects_the_array_of_any_kind(name):
    table = np.random.default_rng(0).random((40, 3))
    (savemat if name == "a.mat" else save_hdf5)(name, {"u": WAVE, "v": 2 * WAVE, "table": table})
    for kind in ("field", "image"):
        np.testing.assert_array_equal(load_task(name, array="v", kind=kind).values[..., 0], 2 * WAVE)
    assert load_task(name, array="table", kind="points").kind == "points"
    with pytest.raises(InputError, match="Did you mean 'table'"):
        load_task(name, array="tabel")


@pytest.mark.parametrize("variables", [{"u": WAVE * 1j}, {"s": {"u": WAVE * 1j}}], ids=["variable", "struct"])
def test_complex_matlab_array_is_refused(variables):
    savemat("a.mat", variables)
    with pytest.raises(InputError, match="is complex"):
        load_task("a.mat")


def test_hdf5_dataset_in_a_group_with_a_fill_value():
    with h5py.File("a.h5", "w") as file:
        file["remarks"] = np.full((2, 2, 2), b"text")
        file["run/u"] = np.where(WAVE > 0.99, 7, WAVE).astype(">f4")
        file["run/u"].attrs["_FillValue"] = np.float32(7)
        file["alias"] = h5py.SoftLink("/run/u")
    np.testing.assert_array_equal(load_task("a.h5").missing_mask, WAVE > 0.99)
    assert read_file("a.h5", "/run/u").header.array == "run/u"


@pytest.mark.parametrize("name", ["a.h5", "a.nc"])
@pytest.mark.parametrize("reference", ["link", "storage", "virtual"])
def test_data_in_another_file_is_not_read(name, reference):
    save_hdf5("other.h5", {"u": WAVE})
    WAVE.tofile("other.raw")
    with h5py.File(name, "w") as file:
        file["local"] = WAVE[0]
        if reference == "link":
            file["group/u"] = h5py.ExternalLink("other.h5", "u")
        elif reference == "storage":
            file.create_dataset("group/u", WAVE.shape, WAVE.dtype, external=[("other.raw", 0, WAVE.nbytes)])
        else:
            layout = h5py.VirtualLayout(WAVE.shape, WAVE.dtype)
            layout[:] = h5py.VirtualSource("other.h5", "u", WAVE.shape)
            file.create_virtual_dataset("group/u", layout)
    for array_name in (None, "group/u"):
        with pytest.raises(InputError, match="keeps 'group/u' in another file"):
            read_file(name, array_name)
    if name == "a.h5":
        np.testing.assert_array_equal(read_file(name, "local").array, WAVE[0])


@pytest.mark.parametrize("version", MATLAB_WRITERS)
def test_matlab_limits_and_truncation(version, monkeypatch):
    MATLAB_WRITERS[version]("a.mat", {"u": WAVE})
    MATLAB_WRITERS[version]("struct.mat", {"s": {"u": WAVE}})
    data = Path("a.mat").read_bytes()
    for length in (10, 130, 150, len(data) - 50):
        with pytest.raises(InputError, match="damaged or truncated"):
            read_stack("a.mat", ".mat", data[:length])
    monkeypatch.setitem(limits.LIMITS, "bytes", 1000)
    for name in ("a.mat", "struct.mat"):
        with pytest.raises(InputError, match="bytes; the limit is 1,000"):
            read_file(name)


def test_hdf5_size_is_checked_before_reading():
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("large", (10**5,) * 3, "f4", chunks=(8, 8, 8))
        file.create_dataset("chunked", (4, 4), "f8", maxshape=(None, None), chunks=(15_000, 15_000))
    for array_name in ("large", "chunked"):
        with pytest.raises(InputError, match="the limit is"):
            read_file("a.h5", array_name)


def test_missing_h5py_gives_the_install_command(monkeypatch):
    save_hdf5("a.h5", {"u": WAVE})
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(InputError, match="pip install h5py"):
        load_task("a.h5")


HOLED = np.where((np.arange(12)[:, None] % 11 == 0) & (np.arange(16) < 3), np.nan, WAVE)
HOLED[5, :-1] = np.nan
FRAME = pd.DataFrame(HOLED)
MATRIX_WRITERS = {
    "savetxt": lambda name: np.savetxt(name, HOLED, header="a comment, in 2 parts"),
    "commas": lambda name: FRAME.to_csv(name, header=False, index=False),
    "decimal commas": lambda name: FRAME.to_csv(name, header=False, index=False, sep=";", decimal=","),
    "tabs": lambda name: FRAME.to_csv(name, header=False, index=False, sep="\t", encoding="utf-16"),
    "trailing commas": lambda name: np.savetxt(name, HOLED, delimiter=",", newline=",\r\n"),
    "pandas": FRAME.to_csv,
    "pandas without an index": lambda name: FRAME.to_csv(name, index=False),
    "coordinates": lambda name: (
        pd.DataFrame(HOLED, np.arange(12) / 2, np.arange(16) - 7.5).rename_axis("y").to_csv(name)
    ),
    "R write.csv": lambda name: FRAME.add_prefix("V").to_csv(name, na_rep="NA"),
    "R write.table": lambda name: FRAME.add_prefix("V").to_csv(name, sep=" ", na_rep="NA", index_label=False),
    "numbered names": lambda name: FRAME.add_prefix("V").to_csv(name, index=False),
    "row names": lambda name: FRAME.add_prefix("row", axis=0).to_csv(name, header=False),
}


@pytest.mark.parametrize("layout", MATRIX_WRITERS)
def test_text_matrix_is_read_without_its_labels(layout):
    MATRIX_WRITERS[layout]("a.csv")
    np.testing.assert_array_equal(read_file("a.csv").array, HOLED)


@pytest.mark.parametrize("heading", ["", "sep=,\n", "Pressure in 2024,,\n,,\n", "Pressure field\n\n# in Pa\n"])
def test_text_matrix_skips_titles_and_keeps_a_row_that_starts_with_an_error_value(heading):
    matrix = read_stack("a.csv", ".csv", f"{heading}#DIV/0!,2,3\n#N/A,5,6\n7,8,9\n,,\n".encode()).array
    np.testing.assert_array_equal(matrix, [[np.nan, 2, 3], [np.nan, 5, 6], [7, 8, 9]])


def test_text_matrix_has_typographic_minus_signs():
    matrix = read_stack("a.csv", ".csv", "1,\u22122,3\n\u22124.5,5,6\n".encode()).array
    np.testing.assert_array_equal(matrix, [[1, -2, 3], [-4.5, 5, 6]])


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz", "a.csv.xz"])
def test_text_matrix_of_a_ramp_has_no_labels(name):
    ramp = np.add.outer(np.arange(12), np.arange(16))
    np.savetxt(name, ramp, "%d", ",")
    np.testing.assert_array_equal(load_task(name, kind="field").values[..., 0], ramp)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,2,3\n4,5\n6,7,8\n", "row 2 has 2 cells"),
        ("1,2,3\n4,five,6\n7,8,9\n", "row 2, column 2 is 'five'"),
        ("x,y,height\n0,0,1\n0,1,2\n1,0,3\n", "--kind points"),
        ("1,2,3\n,,\n7,8,9\n", "Row 2 of a.csv is empty"),
        ("# only a comment\n", "has no rows"),
    ],
)
def test_text_that_is_no_matrix_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        read_stack("a.csv", ".csv", text.encode())
