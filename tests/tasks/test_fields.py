"""Field input and output: every format preserves the source's axis order, dtype and metadata."""

import gzip
import io
import sys
from pathlib import Path

import nibabel
import numpy as np
import onnxruntime
import pytest
import tifffile
import trimesh
from PIL import Image, ImageSequence
from scipy.ndimage import map_coordinates

import fdepth
from fdepth.errors import InputError
from fdepth.io.metadata import Header
from fdepth.io.volume.stack import Stack
from fdepth.limits import LIMITS
from fdepth.tasks.lattice.axes import resolve_channel_axis
from support.common import TINY_FLAGS, assert_close, load_task
from support.lattices import make_interpolating_model, write_prediction

RNG = np.random.default_rng(0)
NOISE = RNG.integers(0, 256, (6, 7, 9), dtype=np.uint8)
RAMP = np.tensordot([9.0, 4.0, -2.0], np.indices((6, 7, 9)), 1).astype(np.float32) + 30
AFFINE = np.array([[0, -2, 0, 10], [0.5, 0, 0, -20], [0, 0, 3, 30], [0, 0, 0, 1]])


def load_as_npy(array, /, **read_options):
    np.save("a.npy", array)
    return load_task("a.npy", **read_options)


def read_frames(name, mode="RGB"):
    with Image.open(name) as image:
        pairs = [(np.asarray(frame.convert(mode)), frame.info["duration"]) for frame in ImageSequence.Iterator(image)]
    return np.stack([frame for frame, _ in pairs]), [duration for _, duration in pairs]


def load_as_animation(name, frames, **options):
    first, *others = map(Image.fromarray, frames)
    first.save(name, save_all=True, append_images=others, lossless=True, **options)
    return load_task(name)


@pytest.mark.parametrize("seed", range(24))
def test_arrays_round_trip_through_every_array_format(seed):
    rng = np.random.default_rng(seed)
    shape = rng.permutation([5, 6, 7, 8])[: 1 + seed % 4].tolist()
    axis = None if seed % 3 == 0 else int(rng.integers(len(shape) + 1))
    if axis is not None:
        shape.insert(axis, int(rng.integers(1, 6)))
    dtype = np.dtype(rng.choice(["u1", ">i2", "u4", "i8", "f2", "f4", "f8", "?"]))
    array = np.asarray(rng.integers(0, 2 if dtype.kind == "b" else 100, shape), dtype, order=rng.choice(["C", "F"]))
    task = load_as_npy(array, channels="none" if axis is None else axis)
    readers = {"b.npz": lambda name: np.load(name)["values"], "b.nii.gz": lambda name: nibabel.load(name).get_fdata()}
    if len(task.shape) > 1:
        readers["b.tif"] = tifffile.imread
    for name, read in readers.items():
        assert write_prediction(task, name)["shape"] == shape
        np.testing.assert_allclose(read(name), array, atol=1e-3, strict=False)
        assert read(name).shape == array.shape
    assert np.load("b.npz")["values"].dtype == dtype.newbyteorder("=")


def test_npy_file_and_array_have_the_same_digest():
    assert load_as_npy(NOISE).digest == load_task(NOISE, kind="field").digest
    assert load_as_npy(NOISE[0], kind="image").digest == load_task(NOISE[0], kind="image").digest
    assert load_as_npy(RAMP.ravel(), kind="signal").digest == load_task(RAMP.ravel(), kind="signal").digest


def test_note_lists_the_axes_and_channels_option_overrides_them():
    array = NOISE[..., :3]
    assert "Spatial axes: 0, 1 (6 × 7). Channel axis: 2 (3)" in load_as_npy(array).notes[0]
    assert "Spatial axes: 0, 1, 2 (6 × 7 × 3). Channel axis: none" in load_as_npy(array, channels="none").notes[0]
    assert "Spatial axes: 0, 2 (6 × 3). Channel axis: 1 (7)" in load_as_npy(array, channels=-2).notes[0]


def make_waves(shape, count, rng):
    """Return `count` unrelated smooth fields of `shape`, stacked along the first axis."""
    frequencies, phases = rng.uniform(-0.3, 0.3, (count, len(shape))), rng.uniform(0, 6, count)
    return np.sin(np.tensordot(frequencies, np.indices(shape), 1).T + phases).T


@pytest.mark.parametrize(("count", "axis"), [(2, 0), (3, 0), (4, 1), (5, 3), (6, 0), (11, 3)])
def test_unrelated_entries_are_channels_on_any_axis_and_scale(count, axis):
    channels = make_waves((12, 20, 24), count, np.random.default_rng(count))
    sorted_by_magnitude = ((channels.T + 2) * 10.0 ** np.arange(count)).T
    with_no_data = np.where(np.arange(24) < 3, -9999, channels)
    for array in (channels, 1e-9 * channels, 1e7 - channels, sorted_by_magnitude, with_no_data):
        assert resolve_channel_axis("a", Stack(np.moveaxis(array, 0, axis)), None) == axis


@pytest.mark.parametrize("length", [2, 4, 5, 8, 16])
def test_short_continuous_axis_is_spatial(length):
    k, i, j = np.indices((length, 40, 48))
    arrays = [np.sin(i / 5 + j / 7 + k / 9), RNG.random(k.shape), np.sin(i / 9) + RNG.normal(0, 0.2, k.shape)]
    if length > 4:  # thick slices, and a decay over few time steps
        arrays += [np.sin(i / 20 + j / 30 + k / 2), np.exp(-k / 2) * np.sin(i / 15) * np.cos(j / 15)]
    assert [resolve_channel_axis("a", Stack(array), None) for array in arrays] == [None] * len(arrays)


def test_first_axis_of_three_is_rgb_even_if_the_channels_are_similar():
    assert load_as_npy(RNG.random((20, 24)) + np.array([0.02, 0.01, 0])[:, None, None]).channel_axis == 0


def test_axis_labels_and_spacing_override_channel_inference():
    array = make_waves((20, 24), 3, np.random.default_rng(0))
    assert resolve_channel_axis("a", Stack(array, Header(axes="ZYX")), None) is None
    assert resolve_channel_axis("a", Stack(array), None, spacing="5,1,1") is None


def test_short_axis_is_not_subsampled():
    task = load_as_npy(NOISE[:2])
    assert [np.unique(along).tolist() for along in task.get_points(task.split_indices.train)] == [
        [0, 1],
        [0, 2, 4, 6],
        [0, 2, 4, 6, 8],
    ]
    assert write_prediction(load_as_npy(NOISE[:1]), "b.npz", 2)["shape"] == [1, 14, 18]


def test_baseline_matches_scipy_cubic_spline():
    task = load_as_npy(NOISE).as_published()
    expected = map_coordinates(
        NOISE[::2, ::2, ::2] * 1.0, np.divide(task.get_points(task.split_indices.test), 2), mode="nearest"
    )
    outputs = task.fit_baseline_methods()["cubic interpolation"](task.split_indices.test)
    assert_close(task.low + outputs * (task.high - task.low), expected, 1e-5)


def test_default_volume_fit_outperforms_interpolation():
    i, j, k = np.indices((33, 29, 25))
    ball = np.hypot(np.hypot(i - 15, j - 12), k - 13) < 9
    record = fdepth.fit(ball + 0.3 * np.sin(i / 3), kind="field", width=16, steps=60).record
    assert record.config.architecture.encoding == "grid" and record.test > record.baseline.test


def test_channels_of_different_magnitudes_are_all_fitted():
    array = np.stack([1e5 + 100 * RAMP, 1e-3 * RAMP[::-1], 0 * RAMP + 7], axis=-1)
    rendered = fdepth.fit(array, kind="field", holdout=False).render()
    for channel in range(3):
        assert np.abs(rendered - array)[..., channel].mean() <= 1e-3 * np.ptp(array[..., channel]) + 1e-6


def test_npz_array_selection():
    np.savez_compressed("a.npz", x=np.arange(6), heat=NOISE, step=0.1, remarks=np.array([{}], object))
    assert load_task("a.npz").notes[0].startswith("The array 'heat' is fitted")
    write_prediction(load_task("a.npz"), "b.npz")
    assert np.array_equal(np.load("b.npz")["heat"], NOISE)
    np.savez("a.npz", heat=NOISE, speed=RAMP)
    assert np.array_equal(load_task("a.npz", array="speed").values[..., 0], RAMP)
    for read_options, message in (
        ({}, r"heat \[6, 7, 9\], speed .* --array"),
        ({"array": "sped"}, "Did you mean 'speed'"),
    ):
        with pytest.raises(InputError, match=message):
            load_task("a.npz", **read_options)


def test_coordinates_are_scaled_by_spacing():
    nibabel.save(nibabel.Nifti1Image(RAMP, AFFINE), "a.nii")
    metadata = {"axes": "ZYX", "spacing": 0.5, "unit": "um"}
    tifffile.imwrite("a.tif", RAMP, imagej=True, resolution=(1 / 3, 1 / 2), metadata=metadata)
    sizes = {"PhysicalSizeZ": 500, "PhysicalSizeZUnit": "nm", "PhysicalSizeY": 2, "PhysicalSizeX": 3}
    tifffile.imwrite("b.tif", RAMP, ome=True, metadata={"axes": "ZYX"} | sizes)
    for task in (load_task("a.nii"), load_task("a.tif"), load_task("b.tif"), load_as_npy(RAMP, spacing=(0.5, 2, 3))):
        assert_close(task.transform.domain.encode(list(np.eye(3))), np.diag([0.5, 2, 3]) / 27)
        assert "0.5 × 2 × 3" in task.notes[0]


def test_run_with_anisotropic_spacing_accepts_indices():
    run = fdepth.fit(RAMP, kind="field", spacing="3,2,1", holdout=False)
    assert_close(run.render(), RAMP, 0.05)
    assert_close(np.median(run.gradient(RNG.uniform(1, 4, (50, 3))), axis=0), [9, 4, -2], 0.1)
    points = np.float32([[1, 2, 3], [4, 5, 6]])
    session = onnxruntime.InferenceSession(fdepth.export(run, "a.onnx")["path"])
    assert_close(session.run(["values"], {"points": points})[0], run(points))


@pytest.mark.parametrize("image_class", [nibabel.Nifti1Image, nibabel.Nifti2Image])
@pytest.mark.parametrize("scale", [1, 2, 0.6])
def test_written_nifti_preserves_world_coordinates(image_class, scale):
    source = image_class(RAMP * 1.5 - 1000, AFFINE, dtype=np.int16)
    source.set_qform(AFFINE, "scanner")
    source.header.set_xyzt_units("mm")
    nibabel.save(source, "a.nii.gz")
    write_prediction(load_task("a.nii.gz"), "b.nii.gz", scale)
    written = nibabel.load("b.nii.gz")
    assert (type(written), written.get_data_dtype(), written.header.get_xyzt_units()[0]) == (image_class, "i2", "mm")
    assert written.shape == tuple(round(scale * side) for side in RAMP.shape)
    assert_close(written.get_qform(), written.get_sform())
    assert_close(np.multiply(written.header.get_zooms(), written.shape), [3, 14, 27])
    voxels = np.indices(written.shape).reshape(3, -1).T
    indices = nibabel.affines.apply_affine(np.linalg.inv(AFFINE) @ written.affine, voxels).clip(0, [5, 6, 8])
    tolerance = 1.5 if scale < 1 else 0.05  # the downsampling filter mirrors the edges
    np.testing.assert_allclose(written.get_fdata().ravel(), (indices @ [9, 4, -2] + 30) * 1.5 - 1000, atol=tolerance)


def test_nifti_time_vector_and_rgb_axes():
    colours = np.stack([NOISE, ~NOISE, NOISE // 2], axis=-1)
    arrays = {
        "series": (np.stack([NOISE] * 5, axis=-1), (6, 7, 9, 5), 1),
        "vectors": (colours[..., None, :], (6, 7, 9), 3),
        "colours": (colours.view([(name, "u1") for name in "RGB"])[..., 0], (6, 7, 9), 3),
    }
    for name, (array, shape, channels) in arrays.items():
        nibabel.save(nibabel.Nifti1Image(array, AFFINE), f"{name}.nii")
        task = load_task(f"{name}.nii")
        assert (task.shape, task.channels) == (shape, channels)
        write_prediction(task, "b.nii")
        assert np.array_equal(np.asarray(nibabel.load("b.nii").dataobj), array)
    write_prediction(load_task("series.nii"), "b.nii", 2)
    assert nibabel.load("b.nii").header.get_zooms() == (0.25, 1, 1.5, 0.5)


def test_every_tiff_stack_layout_loads_the_same_pixels():
    first, *others = map(Image.fromarray, NOISE)
    first.save("pillow.tif", save_all=True, append_images=others, compression="tiff_lzw")
    for page in NOISE:
        tifffile.imwrite("appended.tif", page, append=True)
    tifffile.imwrite("shaped.tif", NOISE)
    tifffile.imwrite("truncated.tif", NOISE, imagej=True, truncate=True, metadata={"axes": "TYX"})
    tifffile.imwrite("unlabelled.tif", NOISE, imagej=True, metadata={"spacing": 2})
    tifffile.imwrite("volumetric.tif", NOISE, volumetric=True, tile=(2, 16, 16), metadata=None)
    tifffile.imwrite("inverted.tif", ~NOISE, photometric="miniswhite")
    tifffile.imwrite("transposed.tif", NOISE.swapaxes(1, 2), extratags=[(274, "H", 1, 5)])
    tifffile.imwrite("padded.tif", NOISE[..., None])
    for name in Path().glob("*.tif"):
        assert np.array_equal(load_task(name).values, NOISE[..., None]), name


@pytest.mark.parametrize("flavour", ["imagej", "ome"])
def test_hyperstack_round_trips_with_scaled_spacing(flavour):
    array = RNG.integers(0, 4000, (3, 5, 2, 7, 9), dtype=np.uint16)
    metadata = {"spacing": 2, "unit": "um", "finterval": 0.5}
    if flavour == "ome":
        metadata = {"PhysicalSizeZ": 2, "PhysicalSizeY": 0.25, "PhysicalSizeX": 0.125, "TimeIncrement": 0.5}
    tifffile.imwrite("a.tif", array, resolution=(8, 4), metadata={"axes": "TZCYX"} | metadata, **{flavour: True})
    task = load_task("a.tif")
    write_prediction(task, "b.tif")
    np.testing.assert_array_equal(tifffile.imread("b.tif"), array, strict=True)
    write_prediction(task, "b.tif", 2)
    with tifffile.TiffFile("b.tif") as file:
        assert (file.series[0].axes, file.series[0].shape) == ("TZCYX", (6, 10, 2, 14, 18))
        assert flavour in file.flags and file.pages[0].resolution == (16, 8)
    assert (load_task("b.tif").header.spacing, load_task("b.tif").header.unit) == ([0.25, 1, 0, 0.125, 0.0625], "µm")


@pytest.mark.parametrize("suffix", [".gif", ".png", ".webp"])
def test_animation_preserves_frames_and_duration(suffix):
    frames = np.stack([RAMP, 2 * RAMP, 200 - RAMP], axis=-1).astype(np.uint8)
    task = load_as_animation(f"a{suffix}", frames, duration=[40, 80, 40, 40, 120, 40], loop=3)
    assert np.array_equal(task.values, frames)
    assert write_prediction(task, f"b{suffix}") == {"shape": [6, 7, 9, 3], "notes": []}
    written, durations = read_frames(f"b{suffix}")
    assert np.abs(written - frames.astype(int)).mean() < 2
    assert (durations, Image.open(f"b{suffix}").info["loop"]) == ([40, 80, 40, 40, 120, 40], 3)
    write_prediction(task, f"b{suffix}", 2)
    assert read_frames(f"b{suffix}")[1] == [20, 20, 40, 40, 20, 20, 20, 20, 60, 60, 20, 20]
    assert load_task(f"a{suffix}", kind="image").shape == (7, 9)


@pytest.mark.parametrize("suffix", [".gif", ".png", ".webp"])
def test_animation_supports_gray_alpha_and_repeated_frames(suffix):
    assert load_as_animation(f"a{suffix}", NOISE).channels == 1
    sprite = np.zeros((5, 8, 8, 4), np.uint8)
    sprite[range(5), range(5)] = 255, 0, 0, 255
    write_prediction(load_as_animation(f"a{suffix}", sprite, disposal=2 if suffix == ".gif" else 0), f"b{suffix}")
    assert np.array_equal(read_frames(f"b{suffix}", "RGBA")[0][..., 3], sprite[..., 3])
    write_prediction(load_as_npy(NOISE[[0, 0, 0, 1, 1]]), f"b{suffix}")
    assert len(read_frames(f"b{suffix}")[0]) == 5


@pytest.mark.parametrize(
    ("array", "read_options", "message"),
    [
        (np.array([{}, []], object), {}, "runs no pickle"),
        (np.zeros((3,) * 6), {}, "1 to 4 axes"),
        (np.zeros((5,) * 5), {}, "which axis has the channels"),
        (RAMP * 1j, {}, "is complex"),
        (RAMP * np.nan, {}, "all of its samples are missing"),
        (np.array(["a", "b"]), {}, "must hold numbers"),
        (np.float32(3), {}, "1 to 4 axes"),
        (np.zeros((0, 5)), {}, "is empty"),
        (np.linspace(-3e38, 3e38, 9).astype("f4"), {}, "is too wide"),
        (RAMP * 0, {}, "is constant"),
        (RAMP, {"channels": 3}, "names no axis"),
        (RAMP, {"spacing": "1,2"}, "each of 3 spatial axes"),
        (RAMP, {"array": "x"}, "is for .npz"),
    ],
)
def test_invalid_input_error_names_the_cause(array, read_options, message):
    with pytest.raises(InputError, match=message):
        load_as_npy(array, **read_options)


def save_in_every_format():
    np.save("a.npy", NOISE)
    np.savez_compressed("a.npz", NOISE)
    nibabel.save(nibabel.Nifti1Image(NOISE, AFFINE), "a.nii")
    nibabel.save(nibabel.Nifti1Image(NOISE, AFFINE), "a.nii.gz")
    tifffile.imwrite("a.tif", NOISE, imagej=True, metadata={"axes": "ZYX"})
    tifffile.imwrite("a.tiff", NOISE)
    for name in ("a.gif", "a.png", "a.webp"):
        load_as_animation(name, NOISE)
    return sorted(Path().glob("a.*"))


def test_truncated_file_is_rejected():
    gif, *others = save_in_every_format()
    gif.write_bytes(gif.read_bytes()[:-1])
    assert "may be cut short" in load_task(gif).notes[1]
    for path in others:
        data = path.read_bytes()
        path.write_bytes(data[: data.index(NOISE[3].tobytes()) if ".tif" in path.suffix else len(data) * 2 // 3])
        with pytest.raises(InputError, match="damaged"):
            load_task(path)


def test_limits_are_checked_from_the_header(monkeypatch):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": (2000,) * 3})
    Path("huge.npy").write_bytes(header.getvalue())
    nifti = nibabel.Nifti1Header()
    nifti.set_data_shape((2000,) * 3)
    Path("huge.nii.gz").write_bytes(gzip.compress(nifti.binaryblock + bytes(4)))
    paths = save_in_every_format()
    monkeypatch.setitem(LIMITS, "voxels", 300)
    for path in (*paths, "huge.npy", "huge.nii.gz"):
        with pytest.raises(InputError, match="the limit is"):
            load_task(path)


def test_missing_nibabel_error_has_the_install_command(monkeypatch):
    nibabel.save(nibabel.Nifti1Image(NOISE, AFFINE), "a.nii")
    monkeypatch.setitem(sys.modules, "nibabel", None)
    with pytest.raises(InputError, match="-m pip install nibabel"):
        load_task("a.nii")


@pytest.mark.parametrize(
    ("shape", "strip_count"), [((9, 12), 1), ((9, 8, 12), 3), ((60, 6, 7), 3), ((1, 9, 8), 1), ((5, 6, 7, 8), 3)]
)
def test_previews_show_no_error_for_a_perfect_fit(shape, strip_count):
    task = load_as_npy(RNG.random(shape))
    preview = np.asarray(Image.open(io.BytesIO(task.render_preview(make_interpolating_model(task)))).convert("L"))
    is_error_panel = (preview[:, 2 * preview.shape[1] // 3 :] == 0).mean(axis=1) > 0.3
    assert np.count_nonzero(np.diff(is_error_panel.astype(int)) == 1) == strip_count


@pytest.mark.parametrize("sign", [1, -1])
def test_isosurface_is_in_physical_units(cli, sign):
    affine = np.array([[0, sign, 0, 10], [1.5, 0, 0, -20], [0, 0, 2, 30], [0, 0, 0, 1]])
    positions = nibabel.affines.apply_affine(affine, np.stack(np.indices((13, 21, 11)), axis=-1))
    centre = positions[6, 9, 5]
    nibabel.save(nibabel.Nifti1Image(sign * np.linalg.norm(positions - centre, axis=-1), affine), "a.nii")
    fdepth.fit("a.nii", holdout=False)
    written = cli("export-mesh", "last", "-o", "a.ply", "--level", sign * 6, "--resolution", 32, "--json").json
    mesh = trimesh.load_mesh("a.ply")
    assert mesh.is_watertight and written["inside"] == ("below" if sign > 0 else "above")
    np.testing.assert_allclose(np.linalg.norm(mesh.vertices - centre, axis=1), 6, atol=0.4)
    assert [mesh.volume, written["target_volume"]] == pytest.approx([4 / 3 * np.pi * 6**3] * 2, rel=0.1)
    assert "must lie between" in cli("export-mesh", "last", "-o", "a.ply", "--level", 99, status=2).err


def test_commands_accept_a_volume(cli):
    nibabel.save(nibabel.Nifti1Image(RAMP, AFFINE), "A.NII.GZ")
    assert "axes: 0, 1, 2 (6 × 7 × 9)" in cli("fit", "A.NII.GZ", *TINY_FLAGS).out
    assert cli("predict", "last", "-o", "b.nii.gz", "--scale", 2, "--json").json["shape"] == [12, 14, 18]
    assert ".nii.gz" in cli("predict", "last", "-o", "b.jpg", status=2).err
    assert len(cli("ntk", "last", "--points", 20, "--json").json["models"]) == 2
