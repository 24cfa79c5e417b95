"""Sinograms. The object is a sum of Gaussians, whose line integrals have a closed form."""

import mlx.core as mx
import numpy as np
import pytest
from PIL import Image
from skimage.transform import iradon, radon

import fdepth
from fdepth.core.backends import backend, mlx
from fdepth.core.projector import Projector, make_circle_mask
from fdepth.core.training.projection_loss import TV_SMOOTHING, ProjectionLoss
from fdepth.core.types import Projections
from fdepth.errors import InputError
from fdepth.tasks.sources import ReadOptions, find_source

SIZE, ANGLES = 24, np.arange(12) * 15.0
BLOBS = np.array([(-3, 4, 1.5, 1.0), (4, -1, 2.0, 0.6)])  # row and column from the centre, width, height


def make_image(size=SIZE, blobs=BLOBS):
    rows, columns = np.indices((size, size)) - size // 2
    return sum(h * np.exp(-((rows - r) ** 2 + (columns - c) ** 2) / (2 * w**2)) for r, c, w, h in blobs)


def make_sinogram(size=SIZE, angles=ANGLES, blobs=BLOBS):
    offsets, cos, sin = np.arange(size)[:, None] - size // 2, np.cos(np.deg2rad(angles)), np.sin(np.deg2rad(angles))
    return sum(
        h * w * np.sqrt(2 * np.pi) * np.exp(-((offsets - c * cos + r * sin) ** 2) / (2 * w**2)) for r, c, w, h in blobs
    )


def load_task(sinogram, angles=None):
    return find_source(sinogram, ReadOptions(kind="sinogram", angles=angles)).load()


def compute_rmse(image, expected):
    return np.sqrt(np.mean(np.square(image - expected)))


@pytest.mark.parametrize("size", [24, 27])
def test_projector_matches_closed_form_and_radon(size):
    angles, image = np.array([0, 17, 45, 90, 133, 200, -31.0]), make_image(size) * make_circle_mask(size)
    projected = Projector(size, angles).project(image).T
    np.testing.assert_allclose(projected, make_sinogram(size, angles), atol=2e-3)
    np.testing.assert_allclose(projected, radon(image, angles), atol=0.3)  # which blurs, by linear interpolation


def test_loss_gradient_matches_finite_difference():
    rng, weight = np.random.default_rng(0), 0.1
    loss = ProjectionLoss(Projections(ANGLES, make_sinogram().T), weight, allows_negative=False)

    def compute_loss(image):
        residual = loss.projector.project(image) - loss.projections.values
        differences = np.diff(np.pad(image, ((0, 1), (0, 0)), "edge"), axis=0), np.diff(image, append=image[:, -1:])
        variation = np.sqrt(differences[0] ** 2 + differences[1] ** 2 + TV_SMOOTHING**2).sum()
        violation = np.where(make_circle_mask(SIZE), np.minimum(image, 0), image)
        misfit = np.vdot(residual, loss.projector.apply_filter(residual, loss.response))
        return (misfit + np.vdot(violation, violation)) / 2 + weight * variation

    image, *directions = rng.standard_normal((4, SIZE, SIZE))
    for direction in directions:
        expected = (compute_loss(image + 0.003 * direction) - compute_loss(image - 0.003 * direction)) / 0.006
        assert np.vdot(loss.compute_gradient(image), direction) == pytest.approx(expected, abs=0.05)


def test_fit_writes_reconstruction_in_source_units(cli):
    truth, sinogram = 1000 * make_image(), 1000 * make_sinogram()
    np.save("scan.npy", sinogram)
    np.save("truth.npy", truth)
    np.savetxt("angles.tlt", ANGLES)
    summary = cli("fit", "scan.npy", "--angles", "angles.tlt", "--reference", "truth.npy", "--json").json
    run = fdepth.load(summary["id"])
    assert run.record.test > run.record.baseline.test + 3
    assert summary["reference_score"] > 35
    assert not run.record.config.training.allows_negative
    for name in ("image.npy", "image.tif", "image.png"):
        assert "warning" not in cli("predict", "last", "-o", name, "--json").json
    image = np.load("image.npy")
    assert compute_rmse(image, truth) < compute_rmse(iradon(sinogram, ANGLES), truth) / 2
    assert not image[~make_circle_mask(SIZE)].any()
    np.testing.assert_allclose(Image.open("image.tif"), image, atol=1e-2)
    np.testing.assert_allclose(Image.open("image.png"), 255 * image.clip(0) / image.max(), atol=0.6)

    continued = fdepth.fit("scan.npy", angles=ANGLES, init=run, tv=0.5, steps=2, holdout=False).record.config.training
    assert (continued.tv_weight, continued.batch_size) == (0.5, SIZE**2)


def test_validation_allows_negative_values_and_adapts_weight_to_noise():
    blobs = BLOBS * [[1, 1, 1, 1], [1, 1, 1, -0.5]]
    sinogram = make_sinogram(blobs=blobs)
    noisy = sinogram + 0.2 * np.random.default_rng(0).standard_normal(sinogram.shape)
    clean_run, noisy_run = (fdepth.fit(each, kind="sinogram") for each in (sinogram, noisy))
    assert compute_rmse(clean_run.render(), make_image(blobs=blobs)) < 0.02
    assert noisy_run.record.config.training.tv_weight > 3 * clean_run.record.config.training.tv_weight


def test_mlx_step_gives_engine_result(monkeypatch):
    options = {"kind": "sinogram", "tv": 0.01, "steps": 5, "holdout": False}
    expected = fdepth.fit(make_sinogram(), **options).render()
    monkeypatch.setattr(backend.LlvmBackend, "_lower_train_step", lambda _, each: mlx.MlxTrainStep(each, eager=True))
    monkeypatch.setattr("fdepth.search.penalty_search.PROBE_STEPS", 1)
    with mx.stream(mx.cpu):
        assert compute_rmse(fdepth.fit(make_sinogram(), results="mlx", **options).render(), expected) < 1e-3


def test_opposite_angles_are_held_out_together():
    angles = np.arange(40) * 9.0
    task = load_task(make_sinogram(angles=angles), "0:360")
    assert all(len(split) % SIZE == 0 for split in task.split_indices)
    directions = [set(angles[split // SIZE] % 180) for split in task.split_indices]
    assert list(map(len, directions)) == [16, 2, 2]
    assert len(set.union(*directions)) == 20
    assert len(task.projections.angles) == 32
    assert len(task.copy_without_holdout().projections.angles) == 40


@pytest.mark.parametrize("angles", [None, ANGLES])
def test_transposed_sinogram_is_detected(angles):
    task, expected = load_task(make_sinogram().T, angles), load_task(make_sinogram())
    assert task.digest == expected.digest
    assert task.notes[1:] == expected.notes
    assert "[angles, detectors]" in task.notes[0]


@pytest.mark.parametrize(
    ("sinogram", "message"),
    [
        (make_sinogram(angles=np.arange(30) * 12.0), "Check --angles"),
        (np.roll(make_sinogram(), 2, axis=0), "axis of rotation"),
        (make_sinogram() * np.linspace(1, 2, len(ANGLES)), "sums vary"),
    ],
)
def test_inconsistent_sinogram_gets_note(sinogram, message):
    assert message in load_task(sinogram).notes[0]


@pytest.mark.parametrize(
    ("sinogram", "options", "message"),
    [
        (make_sinogram(), {"angles": ANGLES[1:]}, r"lists 11 angles, but .* \[24, 12\]"),
        (make_sinogram(), {"angles": np.deg2rad(ANGLES)}, "radians"),
        (make_sinogram(), {"angles": "0:half"}, "START:STOP"),
        (make_sinogram(), {"angles": "0:0"}, "differ modulo 180"),
        (make_sinogram(), {"angles": [np.nan] * 12}, "finite"),
        (make_sinogram() * np.nan, {}, "288 NaN"),
        (make_sinogram() * 0, {}, "constant"),
        (make_sinogram() * 1e200, {}, "float32"),
        (np.ones((8, 8, 8)), {}, r"\[detectors, angles\]"),
        (make_sinogram(size=2049), {}, "2,049 detectors"),
        (make_sinogram(), {"batch": 64}, "Omit --batch"),
        (make_sinogram(), {"loss": "l1"}, "Omit --loss"),
        (make_sinogram(), {"members": 2}, "Omit --members"),
        (make_sinogram(), {"kind": "image", "tv": 0.1}, "--tv is for sinogram"),
    ],
)
def test_bad_input_is_refused(sinogram, options, message):
    with pytest.raises(InputError, match=message):
        fdepth.fit(sinogram, **{"kind": "sinogram"} | options)
