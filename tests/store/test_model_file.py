"""Tests of model files: what they predict, what they reveal, and which ones are refused."""

import base64
import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
import tifffile
from PIL import Image, ImageCms

import fdepth
from fdepth import limits
from fdepth.core.nn.registry import CUSTOM_COMPONENTS
from fdepth.store import model_file, plugins
from fdepth.store.quantization import BLOCK_SIZE, decode_tensors, encode_tensor
from fdepth.store.redaction import redact_transform
from support.common import assert_close, load_task
from support.datasets import make_house_table

FIXTURES = Path(__file__).parents[1] / "fixtures"
SMALL_GRID = {"encoding": "grid", "depth": 1, "width": 16, "steps": 30}


@pytest.fixture(scope="module")
def image_run(tmp_path_factory):
    """A fit to every pixel of a 64 x 64 image, and those pixels."""
    directory = tmp_path_factory.mktemp("private-directory")
    rows, columns = np.mgrid[:64, :64]
    pixels = (128 + 100 * np.sin(np.stack([rows / 3, columns / 5, rows * columns / 300], axis=2))).astype(np.uint8)
    Image.fromarray(pixels).save(directory / "private-name.png")
    options = SMALL_GRID | {"holdout": False, "results": directory / "results"}
    return fdepth.fit(directory / "private-name.png", **options), pixels


@pytest.fixture
def exported(image_run):
    return Path(fdepth.export(image_run[0], "model.safetensors")["path"])


def test_float32_file_predicts_as_its_run_without_a_results_directory(cli, image_run, exported):
    cli("predict", exported, "-o", "from-file.png")
    cli("export", exported, "-o", "model.onnx")
    np.testing.assert_array_equal(Image.open("from-file.png"), image_run[0].render())
    assert fdepth.load(exported).summary()["train"] == image_run[0].record.train
    assert "score as stored" in cli("cache", "show", exported).out
    assert not Path("results").exists()
    assert b"private" not in exported.read_bytes()


@pytest.mark.parametrize(("dtype", "max_bytes_per_parameter"), [("int8", 1.3), ("float16", 2.2)])
def test_reported_size_and_score_are_those_of_the_file(cli, image_run, dtype, max_bytes_per_parameter):
    run, pixels = image_run
    result = cli("export", run.path, "-o", "model.safetensors", "--dtype", dtype, "--json").json
    loaded, points = fdepth.load("model.safetensors"), np.argwhere(np.ones((64, 64)))
    assert result["bytes"] == Path("model.safetensors").stat().st_size <= max_bytes_per_parameter * run.record.params
    outputs = loaded.model.compute_outputs(loaded.model.read_points(points))
    psnr = -10 * np.log10(np.mean(np.square(outputs - pixels.reshape(-1, 3) / 255)))
    assert result["score"] == loaded.record.train == pytest.approx(psnr, abs=1e-4)
    assert result["score"] != result["float32_score"] == pytest.approx(run.record.train)
    assert result["score"] > run.record.train - 0.3
    assert result["measures"]["max_error"] == pytest.approx(np.abs(loaded(points) - pixels.reshape(-1, 3)).max())


@pytest.mark.parametrize("version", range(1, model_file.VERSION + 1))
def test_files_of_every_version_reproduce_their_predictions(version):
    """The release that introduced a version wrote its fixtures. Never regenerate them."""
    directory = FIXTURES / f"model-file-{version}"
    for name, stored in json.loads((directory / "predictions.json").read_text()).items():
        run, points = fdepth.load(directory / f"{name}.safetensors"), stored["points"]
        assert_close(run(pd.DataFrame(points) if isinstance(points, dict) else points), stored["values"])


def test_weights_are_not_scored_without_the_source(cli, photo):
    fdepth.fit(photo, **SMALL_GRID)
    photo.unlink()
    assert "not scored" in cli("export", "last", "-o", "model.safetensors", "--dtype", "int8").out
    summary = fdepth.load("model.safetensors").summary()
    assert (summary["test"], summary["val"], summary["measures"]) == (None, None, {})


def test_table_file_predicts_rows_and_intervals():
    table = make_house_table(200)
    run = fdepth.fit(table, target="price", encoding="ple", width=16, steps=20, members=1)
    assert fdepth.export(run, "model.safetensors", dtype="float16")["held_out"]
    pd.testing.assert_frame_equal(fdepth.load("model.safetensors").interval(table), run.interval(table), rtol=0.01)


@pytest.mark.parametrize("shape", [(), (3,), (5, BLOCK_SIZE + 1)])
def test_int8_error_is_within_half_a_step(shape):
    values = np.random.default_rng(0).uniform(-1, 1, shape).astype(np.float32)
    decoded = decode_tensors(encode_tensor("weight", values, "int8"))["weight"]
    assert (decoded.shape, decoded.dtype) == (shape, np.float32)
    assert np.abs(decoded - values).max() <= 1 / 255 + 1e-6
    assert decode_tensors(encode_tensor("large", 1e6 + values, "float16"))["large"] == pytest.approx(1e6 + values)


def test_tiff_text_is_removed_and_georeferencing_is_kept():
    band_items = '<Item name="D" sample="0" role="description">private</Item><Item sample="0" role="scale">2</Item>'
    tags = [
        (33550, "d", 3, (30, 30, 0)),
        (34735, "H", 12, (1, 1, 0, 2, 1026, 34737, 8, 0, 3072, 0, 1, 32633)),
        (34737, "s", 0, "private|"),
        (42112, "s", 0, f"<GDALMetadata>{band_items}</GDALMetadata>"),
    ]
    values = np.random.default_rng(0).random((2, 16, 16), np.float32)
    tifffile.imwrite("map.tif", values[0], extratags=tags)
    tifffile.imwrite("stains.tif", values, imagej=True, metadata={"axes": "CYX", "Labels": ["private.czi", "b"]})
    for name in ("stains.tif", "map.tif"):
        transform = load_task(name).transform
        assert "private" in transform.model_dump_json()
        assert "private" not in redact_transform(transform).model_dump_json()
    kept = redact_transform(transform).header.geotiff
    assert (kept["ModelPixelScale"], kept["GeoKeyDirectory"]) == ([30, 30, 0], [1, 1, 0, 1, 3072, 0, 1, 32633])
    assert 'role="scale">2<' in kept["GDAL_METADATA"]


def test_icc_profile_loses_its_text_and_keeps_its_colours(photo):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    transform = load_task(photo).transform.replace(profile=base64.b64encode(profile).decode())
    redacted = base64.b64decode(redact_transform(transform).profile)
    assert "copyright".encode("utf-16-be") in profile
    assert "copyright".encode("utf-16-be") not in redacted
    converted = ImageCms.profileToProfile(Image.open(photo), io.BytesIO(redacted), io.BytesIO(profile))
    np.testing.assert_allclose(np.asarray(converted, int), Image.open(photo), atol=1)


def test_nifti_description_of_an_old_run_is_removed():
    fields = pytest.importorskip("nibabel").Nifti1Header()
    fields["descrip"] = b"private"
    transform = load_task(np.random.default_rng(0).random((6, 6, 6)), kind="field").transform
    header = transform.header.replace(nifti=base64.b64encode(fields.binaryblock).decode())
    redacted = base64.b64decode(redact_transform(transform.replace(header=header)).header.nifti)
    assert len(redacted) == 348
    assert b"private" not in redacted


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda content: b"", "damaged or truncated"),
        (lambda content: content[:-100], "damaged or truncated"),
        (lambda content: content[:-1] + bytes([content[-1] ^ 1]), "checksum"),
        (lambda content: content.replace(b'high\\":255', b'high\\":155'), "checksum"),
        (lambda content: content.replace(b'version\\":1', b'version\\":9'), "later fdepth"),
        (lambda content: safetensors.numpy.save({"weight": np.zeros(3)}), "not an fdepth model file"),
    ],
)
def test_damaged_newer_or_foreign_file_is_refused(cli, exported, edit, message):
    exported.write_bytes(edit(exported.read_bytes()))
    assert message in cli("predict", exported, "-o", "output.png", status=2).err


@pytest.mark.parametrize("unit", ["bytes", "parameters"])
def test_oversized_file_is_refused(exported, monkeypatch, unit):
    monkeypatch.setitem(limits.LIMITS, unit, 1000)
    with pytest.raises(fdepth.InputError, match=f"{unit}; the limit is 1,000"):
        fdepth.load(exported)


def test_tensors_must_match_the_architecture(exported):
    record, transform, params = model_file.read_model_file(exported)
    params["encoding.level.0"] = params["encoding.level.0"][:4]
    exported.write_bytes(model_file.encode_model_file(record, transform, params, "float32"))
    with pytest.raises(fdepth.InputError, match=r"'encoding\.level\.0' does not match"):
        fdepth.load(exported).render()


def test_file_is_not_overwritten_or_pruned(cli, exported):
    assert "overwrite" in cli("export", exported, "-o", exported, "--dtype", "int8", status=2).err
    assert "model file" in cli("cache", "prune", exported, "--yes", status=2).err
    assert "--dtype" in cli("export", exported, "-o", "model.onnx", "--dtype", "int8", status=2).err
    assert "no model file" in cli("predict", "absent.safetensors", "-o", "output.png", status=2).err


class Square(fdepth.Activation):
    def __call__(self, w, z):
        return z * z


def test_custom_model_is_never_imported(photo, monkeypatch):
    run = fdepth.fit(photo, encoding=Square, depth=1, width=8, steps=2)
    fdepth.export(run, "model.safetensors")
    del CUSTOM_COMPONENTS[run.record.config.architecture.component_hash]
    monkeypatch.setattr(plugins, "_find_entry_points", pytest.fail)
    with pytest.raises(fdepth.InputError, match="never imports code"):
        fdepth.load("model.safetensors").render()
    np.testing.assert_array_equal(fdepth.load("model.safetensors", encoding=Square).render(), run.render())
