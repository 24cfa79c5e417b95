"""The registry of input kinds. It has no heavy imports, so a cached run is found without loading a reader."""

import importlib
from types import ModuleType
from typing import NamedTuple

from ..errors import InputError
from ..io.suffixes import (
    ARRAY_SUFFIXES,
    CONTAINER_SUFFIXES,
    IMAGE_SUFFIXES,
    NIFTI_SUFFIXES,
    TABLE_SUFFIXES,
    TEXT_SUFFIXES,
)

READER_VERSION = 5  # increment when any file is parsed differently, so that cached files are read again
SHEET_OPTIONS = ("drop", "decimal", "sheet", "missing")


class Kind(NamedTuple):
    """An input kind. Its module defines `TRANSFORM_CLASS`, and `read`, `load_builtin` or `from_memory` as needed."""

    module_name: str  # relative to this package
    suffixes: tuple[str, ...] = ()
    builtin_pattern: str = ""  # a regular expression for the names of its built-in tasks
    options: tuple[str, ...] = ()  # the ReadOptions fields that it accepts
    other_kinds: tuple[str, ...] = ()  # other values of --kind that its reader handles
    extra_suffixes: tuple[str, ...] = ()  # suffixes of other kinds that it reads on request

    @property
    def module(self) -> ModuleType:
        return importlib.import_module(f".{self.module_name}", __package__)


KINDS = {
    "image": Kind(
        "lattice.image",
        IMAGE_SUFFIXES,
        "astronaut|text",
        options=("missing", "mask", "problem"),
        extra_suffixes=ARRAY_SUFFIXES + CONTAINER_SUFFIXES,
    ),
    "signal": Kind(
        "lattice.signal",
        (".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aiff", ".aif", ".aifc", ".au", ".caf", ".w64"),
        options=("rate",),
        extra_suffixes=ARRAY_SUFFIXES + CONTAINER_SUFFIXES,
    ),
    "field": Kind(
        "lattice.field",
        ARRAY_SUFFIXES + NIFTI_SUFFIXES + CONTAINER_SUFFIXES,
        options=("channels", "spacing", "missing", "mask", "problem"),
        extra_suffixes=IMAGE_SUFFIXES + TEXT_SUFFIXES,
    ),
    "shape": Kind(
        "shape.reader",
        (".obj", ".ply", ".stl", ".off", ".glb"),
        "gyroid|bumpy_sphere",
        options=("decimal",),
        extra_suffixes=(".xyz", *TABLE_SUFFIXES, *ARRAY_SUFFIXES, *CONTAINER_SUFFIXES),
    ),
    "table": Kind(
        "table.task",
        TABLE_SUFFIXES,
        "california|covertype",
        options=("target", "test", "problem", "split", "group", "categorical", "dates", *SHEET_OPTIONS),
        other_kinds=("signal",),
    ),
    "points": Kind(
        "points",
        (".xyz",),
        options=("target", "coordinates", *SHEET_OPTIONS),
        extra_suffixes=(".ply", *TABLE_SUFFIXES, *ARRAY_SUFFIXES, *CONTAINER_SUFFIXES),
    ),
    "sinogram": Kind(
        "tomography.sinogram",
        options=("angles",),
        extra_suffixes=IMAGE_SUFFIXES + ARRAY_SUFFIXES + CONTAINER_SUFFIXES + TEXT_SUFFIXES,
    ),
    "synthetic": Kind("synthetic", builtin_pattern=r"sines_d\d+_f\d+|sawtooth_k\d+|teacher_d\d+"),
}


def get_kind(name: str) -> Kind:
    if name not in KINDS:
        raise InputError(f"This run has the kind {name!r}, which this version does not support. Upgrade fdepth.")
    return KINDS[name]
