"""Size limits. Each is checked before the memory is allocated."""

from .errors import InputError

LIMITS = {
    "bytes": 1 << 30,
    "pixels": 1 << 27,
    "voxels": 1 << 27,  # the samples of a field: 512³
    "samples": 1 << 25,  # 12 minutes at 44.1 kHz
    "values": 1 << 29,  # pixels, voxels or samples, times their channels
    "detectors": 2048,  # of a sinogram, which is the side of its reconstruction
    "rays": 1 << 21,  # detectors times angles
    "rows": 10_000_000,
    "columns": 4096,
    "classes": 1000,
    "table cells": 300_000_000,
    "faces": 10_000_000,  # as declared by the file, so known before parsing
    "triangles": 20_000_000,  # twice "faces", so that a quad mesh within that limit is within this one
    "parameters": 100_000_000,
    "cells a side": 768,
    "runs": 100_000,
    "kernel points": 8192,
}


def check_limit(subject: str, count: float, unit: str, advice: str) -> None:
    if count > LIMITS[unit]:
        raise InputError(f"{subject} has {count:,.0f} {unit}; the limit is {LIMITS[unit]:,}. {advice}")
