"""The holdout split of images and fields: even sides, repeated planes and alternating axes."""

import numpy as np
import pytest
from scipy import ndimage
from skimage import data

from fdepth.core.config.options import Options
from fdepth.execution.dataset_summary import describe_task
from fdepth.presets.resolution import resolve_config
from fdepth.tasks.lattice.splits import split_lattice
from support.common import load_task

PHOTO = data.camera()[100:196, 200:300]
NOISE = np.random.default_rng(0).random((24, 30, 20), np.float32)
ROWS, COLUMNS = np.indices((96, 96))


def load_field(array, **read_options):
    return load_task(array, kind="field", channels="none", **read_options)


def compute_baseline_error(task):
    return task.target.compute_error(task.predict_baseline()[1], task.test.y)


def get_training_planes(task):
    return [np.unique(indices).tolist() for indices in task.get_points(task.split_indices.train)]


def get_default_split(shape):
    return split_lattice(np.zeros((*shape, 1)), None, [np.ones(side, int) for side in shape]).indices


def has_default_split(task):
    return all(map(np.array_equal, task.split_indices, get_default_split(task.shape), strict=True))


def assert_copies_share_a_split(task):
    train, val, test = (set(task.get_values(samples).ravel().tolist()) for samples in task.split_indices)
    assert val and test
    assert not (train & val or train & test or val & test)


def test_last_plane_of_an_even_side_is_trained_on_and_scored():
    task = load_field(NOISE[:6, :5, :2])
    assert get_training_planes(task) == [[0, 2, 4, 5], [0, 2, 4], [0, 1]]
    assert np.sort(np.concatenate(task.split_indices)).tolist() == list(range(60))


def test_baseline_is_as_accurate_in_the_last_plane_as_elsewhere():
    task = load_field(np.sin(ROWS / 9) + np.cos(COLUMNS / 7) + ROWS / 20)
    samples = np.arange(task.count)
    errors = (task.fit_spline_baseline(1)(samples) - task.encode_samples(samples).y).reshape(task.shape)
    assert max(np.abs(errors[-1]).max(), np.abs(errors[:, -1]).max()) <= np.abs(errors[:-1, :-1]).max()


@pytest.mark.parametrize("pixels", [PHOTO, PHOTO[:48, :50].repeat(2, 0).repeat(2, 1), (ROWS + COLUMNS) % 2 * 1.0])
def test_study_recipe_trains_on_even_indices_only(pixels):
    task = load_task(pixels, kind="image")
    published = task.as_published()
    assert get_training_planes(published) == [list(range(0, side, 2)) for side in pixels.shape]
    assert sum(map(len, published.split_indices)) == (pixels.shape[0] - 1) * (pixels.shape[1] - 1)
    assert "interpolation" in published.predict_baseline()[0]
    assert not task.with_holdout(False).as_published().holdout


@pytest.mark.parametrize("factors", [(2, 2), (3, 3), (4, 1), (8, 8)])
def test_enlargement_does_not_change_the_baseline_error(factors):
    original = PHOTO[:40, :41]
    enlarged = load_task(original.repeat(factors[0], 0).repeat(factors[1], 1), kind="image", problem="regression")
    assert compute_baseline_error(enlarged) == pytest.approx(compute_baseline_error(load_task(original, kind="image")))
    assert np.multiply(enlarged.get_sampling(True).spacing, max(enlarged.shape)) == pytest.approx(
        np.multiply(factors, 2)
    )


@pytest.mark.parametrize(
    "repeats",
    [2, 3, [1, 2] * 12, [1, 1, 1, 2] * 6, np.random.default_rng(1).integers(1, 5, 24), [1] * 11 + [30] + [1] * 12],
    ids=["twice", "three times", "1.5 times", "24 to 30 frames", "irregular", "a pause"],
)
def test_repeated_noise_frames_share_a_split_and_are_not_predicted(repeats):
    task = load_field(np.arange(NOISE.size)[np.argsort(NOISE.ravel())].reshape(NOISE.shape).repeat(repeats, 0))
    assert_copies_share_a_split(task)
    assert compute_baseline_error(task) > task.compute_constant_error(task.test)


@pytest.mark.parametrize("shape", [(600,), (24, 25), (6, 10, 10)])
@pytest.mark.parametrize("has_hole", [False, True])
def test_enlarged_noise_shares_a_split_in_any_dimension(shape, has_hole):
    array = np.random.default_rng(0).permutation(600).reshape(shape).astype(float)
    if has_hole:
        array[(3,) * len(shape)] = np.nan
    for axis in range(len(shape)):
        array = array.repeat(3, axis)
    assert_copies_share_a_split(load_field(array))


@pytest.mark.parametrize(
    "pixels",
    [
        PHOTO,
        PHOTO + np.random.default_rng(0).normal(0, 40, PHOTO.shape),
        data.brick()[::7, ::7],
        data.grass()[::5, ::5],
        np.random.default_rng(0).standard_cauchy((64, 64)),
        np.pad(PHOTO, 30),
        (np.hypot(ROWS - 48, COLUMNS - 48) < 30) * 1.0,
        ((ROWS // 32 == 1) & (COLUMNS // 32 == 1)) * 1.0,
        COLUMNS // 12 / 8,
        (ROWS // 4 + COLUMNS // 4) % 2 * 1.0,
    ],
    ids=["photo", "noisy", "aliased", "grass", "outliers", "margins", "disc", "square", "bars", "checkerboard"],
)
def test_ordinary_images_and_drawings_have_the_default_split(pixels):
    assert has_default_split(load_task(pixels, kind="image"))


@pytest.mark.parametrize("seed", range(20))
def test_noise_has_the_default_split_and_is_not_predicted(seed):
    rng = np.random.default_rng(seed)
    task = load_field(rng.normal(size=rng.integers(16, 32, 2 + seed % 2)))
    assert has_default_split(task)
    assert compute_baseline_error(task) > task.compute_constant_error(task.test)


def make_alternating_volume(axis):
    volume = 2000 * ndimage.gaussian_filter(NOISE, 3) + np.random.default_rng(1).normal(size=NOISE.shape)
    return volume + 20 * (np.indices(NOISE.shape)[axis] % 2)


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1e-9, 0), (1, 1e7)])
def test_alternating_axis_is_not_halved(axis, scale, shift):
    task = load_field(make_alternating_volume(axis) * scale + shift)
    assert [len(planes) == side for planes, side in zip(get_training_planes(task), task.shape, strict=True)] == [
        index == axis for index in range(3)
    ]
    assert np.multiply(task.get_sampling(True).spacing, 30) == pytest.approx(np.where(np.arange(3) == axis, 1, 2))
    assert compute_baseline_error(task) ** 0.5 * np.ptp(task.values) < 2 * scale


def test_default_grid_has_a_knot_on_each_row_of_an_interlaced_gray_image():
    task = load_task(data.camera() / 2 + 60 * (np.arange(512) % 2)[:, None], kind="image")
    config = resolve_config(Options(encoding="auto"), describe_task(task, builtin=False))
    assert config.architecture.grid.levels[-1].scale == (512, 256)


def test_test_samples_do_not_decide_the_split():
    values = make_alternating_volume(2)[..., None]
    repeat_counts, default_test = [np.ones(side, int) for side in NOISE.shape], get_default_split(NOISE.shape).test
    expected = split_lattice(values, None, repeat_counts)
    assert np.isin(expected.indices.test, default_test).all()
    values.flat[default_test] = 0
    assert all(map(np.array_equal, split_lattice(values, None, repeat_counts).indices, expected.indices, strict=True))


def test_mosaic_that_alternates_along_every_axis_holds_out_single_samples():
    task = load_task(PHOTO / 4 + 80 * (np.indices(PHOTO.shape).sum(axis=0) % 2), kind="image")
    assert len(task.split_indices.train) > 0.9 * task.count
    assert "inpainting" in task.predict_baseline()[0]
