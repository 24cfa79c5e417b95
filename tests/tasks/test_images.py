import numpy as np
import pytest
from PIL import Image

import fdepth
from support.common import TINY_FLAGS, TINY_OPTIONS, load_task

RAMP = np.linspace(0, 1, 48).reshape(6, 8)


def save_and_load_pixels(image, name, **save_options):
    image.save(name, **save_options)
    task = load_task(name)
    return task.encode_samples(np.arange(task.count)).y.reshape(task.height, task.width, -1)


@pytest.mark.parametrize("name", ["a.png", "a.TIF"])
def test_16_bit_gray_keeps_its_range(name):
    values = np.rint(RAMP * 42_819).astype(np.uint16)
    np.testing.assert_allclose(save_and_load_pixels(Image.fromarray(values), name)[..., 0], values / 65_535, atol=1e-7)


@pytest.mark.parametrize(("mode", "name"), [("P", "a.png"), ("CMYK", "a.tif"), ("RGBA", "a.png"), ("RGB", "a.webp")])
def test_colour_modes(mode, name):
    image = Image.new("RGB", (8, 6), (255, 0, 51)).convert(mode)
    np.testing.assert_allclose(
        save_and_load_pixels(image, name, lossless=True), np.broadcast_to([1, 0, 0.2], (6, 8, 3)), atol=1e-6
    )


def test_colours_are_premultiplied_by_alpha():
    assert save_and_load_pixels(Image.new("RGBA", (4, 4), (255, 0, 255, 51)), "a.png")[0, 0] == pytest.approx(
        [0.2, 0, 0.2, 0.2]
    )


def test_exif_orientation_is_applied():
    exif, gray = Image.Exif(), np.rint(RAMP * 255).astype(np.uint8)
    exif[0x0112] = 6
    np.testing.assert_allclose(
        save_and_load_pixels(Image.fromarray(gray), "a.png", exif=exif)[..., 0], np.rot90(gray, -1) / 255, atol=1e-6
    )


def test_even_pixels_train_and_the_rest_are_held_out(photo):
    task = load_task(photo).as_published()
    assert {(round(40 * i), round(40 * j)) for i, j in task.train.x} == {
        (i, j) for i in range(0, 24, 2) for j in range(0, 40, 2)
    }
    assert sorted(np.concatenate(task.split_indices)) == [40 * i + j for i in range(23) for j in range(39)]


def test_cubic_interpolation_of_the_astronaut_has_the_reference_score():
    task = load_task("astronaut")
    task.split_indices = task.split_indices._replace(test=np.setdiff1d(np.arange(task.count), task.split_indices.train))
    assert task.target.compute_score(
        task.fit_baseline_methods()["cubic interpolation"](task.split_indices.test), task.test.y
    ) == pytest.approx(26.97, abs=0.05)


def test_the_written_image_has_the_reported_score(photo):
    run = fdepth.fit(photo, **TINY_OPTIONS | {"steps": 200})
    photo.rename("moved.png")
    fdepth.predict(run, "out.png")
    difference = (np.asarray(Image.open("out.png"), float) - np.asarray(Image.open("moved.png"))) / 255
    held_out = difference.reshape(-1, 3)[load_task("moved.png").split_indices.test]
    assert -10 * np.log10(np.mean(held_out**2)) == pytest.approx(run.record.test, abs=1)
    assert run.record.test > 28
    assert fdepth.predict(run.path.name[:6], "big.jpg", scale=2.5)["width"] == Image.open("big.jpg").width == 100


def test_16_bit_and_alpha_images_round_trip():
    Image.fromarray(np.rint(RAMP * 60_000).astype(np.uint16)).save("16_bit.png")
    Image.new("RGBA", (8, 8), (200, 100, 0, 128)).save("alpha.png")
    for name in ("16_bit.png", "alpha.png"):
        fdepth.predict(fdepth.fit(name, holdout=False), "out.png")
        original = np.asarray(Image.open(name), float)
        np.testing.assert_allclose(np.asarray(Image.open("out.png")), original, atol=1)


def test_a_constant_image_gives_valid_json(cli):
    Image.new("L", (9, 5), 77).save("flat.png")
    assert cli("fit", "flat.png", "--json").json["test"] > 50


@pytest.mark.parametrize(
    ("size", "message"),
    [((1, 1), "only 1 x 1 samples"), ((12_000, 12_000), "the limit is"), ((20_000, 20_000), "more than")],
)
def test_sizes_out_of_range(cli, size, message):
    Image.new("1", size).save("a.png")
    assert message in cli("fit", "a.png", *TINY_FLAGS, status=2).err
