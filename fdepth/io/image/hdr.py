"""Read and write the high dynamic range formats, OpenEXR and Radiance HDR, with imagecodecs."""

import imagecodecs
import numpy as np

from ... import limits
from ...arrays import Array
from ...errors import InputError
from ..decoder_errors import CORRUPT_FILE, convert_errors
from . import raster
from .raster import Raster

REORDERED_CHANNELS = {("B", "G", "R"), ("A", "B", "G", "R"), ("A", "Y")}  # imagecodecs returns these reversed
MAX_NEGATIVE_FRACTION = 0.01  # of the total magnitude; up to this, negative values are the model's error near black


def read_exr(name: str, data: bytes) -> Raster:
    """Read the colour channels of the first part, or all of its channels if it has no colour."""
    message = "is damaged, or is a deep or subsampled EXR ({}). Save a flat one."
    with convert_errors(name, message, imagecodecs.ExrError, ValueError, IndexError):
        info = imagecodecs.exr_info(data)
        names, (height, width) = info["channels"], info["shape"][:2]
        if "RY" in names:
            raise InputError(f"{name} stores luminance and chroma (Y, RY, BY). Save it as an RGB EXR.")
        raster.check_limits(name, height * width, len(names))
        byte_count = height * width * len(names) * info["dtype"].itemsize
        limits.check_limit(f"{name}, uncompressed,", byte_count, "bytes", "Crop or shrink it.")
        pixels = np.atleast_3d(imagecodecs.exr_decode(data))

    names = names[::-1] if names in REORDERED_CHANNELS else names
    notes = [f"Only the first of {info['frames']} parts is fitted."] if info["frames"] > 1 else []
    if colour_names := _find_colour_channels(names):
        pixels = pixels[..., [names.index(channel) for channel in colour_names]]
        if omitted := [channel for channel in names if channel not in colour_names]:
            notes.append(f"The channels {', '.join(colour_names)} are fitted, and {len(omitted)} others are not.")
        if len(colour_names) in (2, 4):
            pixels = raster.drop_opaque_alpha(pixels)
    # EXR's alpha is premultiplied, and colour may be nonzero where it is 0. As a band, it is written back unchanged.
    bands = pixels.shape[2] > 1 and (not colour_names or pixels.shape[2] != 3)
    pixels = np.ascontiguousarray(pixels, np.float32 if pixels.dtype == np.float16 else None)
    return Raster(pixels, bands, notes=tuple(notes))


def _find_colour_channels(names: tuple[str, ...]) -> list[str]:
    """Return the R, G, B and A channels of the main layer: the unnamed one, Blender's "Combined", or the first."""
    if names == ("Y", "A"):
        return list(names)
    layers: dict[str, dict[str, str]] = {}
    for name in names:
        layer, _, component = name.rpartition(".")
        layers.setdefault(layer, {})[component.upper()] = name
    colour_layers = [layer for layer, components in layers.items() if set("RGB") <= set(components)]
    if not colour_layers:
        return []
    components = layers[min(colour_layers, key=lambda layer: (layer != "", not layer.endswith("Combined")))]
    return [components[component] for component in "RGBA" if component in components]


def read_radiance(name: str, data: bytes) -> Raster:
    if b"FORMAT=32-bit_rle_xyze" in data[: data.find(b"\n\n")]:
        raise InputError(f"{name} stores CIE XYZ colours. Save it as an RGB Radiance HDR.")
    with convert_errors(name, CORRUPT_FILE, imagecodecs.RgbeError, ValueError):
        info = imagecodecs.rgbe_info(data)
        raster.check_limits(name, info["height"] * info["width"], 3)
        limits.check_limit(f"{name}, uncompressed,", info["height"] * info["width"] * 12, "bytes", "Crop or shrink it.")
        pixels = imagecodecs.rgbe_decode(data)
    flags = imagecodecs.RGBE.ORIENT
    if flags.TRANSPOSE in info["orientation"]:
        pixels = pixels.swapaxes(0, 1)
    flipped_axes = [axis for axis, flag in enumerate((flags.FLIP_Y, flags.FLIP_X)) if flag in info["orientation"]]
    return Raster(np.ascontiguousarray(np.flip(pixels, tuple(flipped_axes))))


def encode_exr(pixels: Array, has_alpha: bool) -> bytes:
    """Encode floating-point `pixels` in float32. If `has_alpha`, the last channel is alpha, not premultiplied."""
    pixels = np.atleast_3d(pixels).astype(np.float32, order="C")
    if has_alpha:
        pixels[..., :-1] *= pixels[..., -1:]
    return bytes(imagecodecs.exr_encode(pixels, planar=False, frames=False))


def encode_radiance(pixels: Array) -> bytes:
    """Encode floating-point gray or RGB `pixels`. NaN becomes black."""
    pixels = np.nan_to_num(np.atleast_3d(pixels).astype(np.float32, order="C"), copy=False)
    if -pixels.sum(where=pixels < 0, dtype=float) > MAX_NEGATIVE_FRACTION * np.abs(pixels).sum(dtype=float):
        raise InputError(f"This image has values down to {pixels.min():g}, and .hdr has no sign. Write an .exr.")
    pixels = np.repeat(pixels.clip(min=0), 3 // pixels.shape[2], axis=2)
    # The encoder truncates to 8-bit mantissas with the exponent of the brightest channel. Adding half a step rounds.
    brightest = pixels.max(axis=2, keepdims=True)
    pixels += np.ldexp((brightest > 0).astype(np.float32), np.frexp(brightest)[1] - 9)
    return bytes(imagecodecs.rgbe_encode(pixels))
