"""Data sources: a built-in task, a file, or arrays in memory.

This module has no heavy imports, so a cached run is found without loading a reader.
"""

import hashlib
import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import Field, ValidationInfo, field_validator, model_serializer

from .. import limits
from ..core.config.declarations import SourceOptions
from ..core.config.frozen_model import FrozenModel
from ..errors import InputError, format_suggestion
from ..io.suffixes import ARRAY_SUFFIXES, CONTAINER_SUFFIXES, TEXT_SUFFIXES, get_suffix
from ..io.unsupported import check_format
from .kinds import KINDS

if TYPE_CHECKING:
    from .base import Task

BUILTIN_TASKS = {
    **{f"sines_d1_f{f}": f"16 sines of 1 to {f} cycles" for f in (2, 8, 32, 128)},
    **{f"sines_d{d}_f8": f"16 plane waves of 1 to 8 cycles in {d} dimensions" for d in (2, 4, 8, 16)},
    **{f"sawtooth_k{k}": f"the tent map composed to depth {k} (teeth: {2 ** (k - 1)})" for k in (1, 3, 5, 7)},
    **{f"teacher_d{d}": f"a random 8-layer ReLU network of {d} inputs" for d in (2, 8, 32)},
    "astronaut": "a 256 x 256 photo (NASA, through scikit-image)",
    "text": "256 x 256, eight lines of coloured text",
    "gyroid": "a thin gyroid sheet inside a ball",
    "bumpy_sphere": "a sphere with bumps",
    "california": "California house prices, 8 features (downloaded by scikit-learn)",
    "covertype": "forest cover types, 50,000 rows (downloaded by scikit-learn)",
}
BINARY_SUFFIXES = tuple({suffix for kind in KINDS.values() for suffix in kind.suffixes} - {*TEXT_SUFFIXES, ".xyz"})
# Each option's placeholder, which is stored if its value has no path
ATTACHMENT_OPTIONS = {"mask": "an array", "test": "a DataFrame", "angles": "an array"}
ANGLE_RANGE = re.compile(r"[^/\\]*:[^/\\]*|[-+.,\d]+")  # START:STOP, or a misspelling; any other value names a file


@dataclass(frozen=True)
class Attachment:
    """The data of an option. `content` holds the file's bytes or the data itself, and is sent to every worker."""

    name: str
    sha256: str
    path: Path | None
    content: Any = field(compare=False, repr=False)

    @property
    def suffix(self) -> str:
        return get_suffix(self.path) if self.path else ""


class ReadOptions(FrozenModel, SourceOptions):  # type: ignore[misc]
    """Validates the options that control how a source is parsed."""

    rate: int | None = Field(default=None, ge=1, lt=1 << 31)  # the sample rate of an audio array, in Hz

    @field_validator("drop", "categorical", mode="before")
    @classmethod
    def _wrap_single_name(cls, names: object) -> object:
        return (names,) if isinstance(names, str) else names

    @field_validator("target", "channels", "spacing", "coordinates", mode="before")
    @classmethod
    def _convert_to_option_string(cls, value: object) -> object:
        """Convert a number or a list to its command-line form."""
        if isinstance(value, Iterable) and not isinstance(value, str):
            return ",".join(map(str, value))
        return value if value is None else str(value)

    @field_validator("channels")
    @classmethod
    def _validate_channel_axis(cls, value: str | None) -> str | None:
        if value is not None and not re.fullmatch(r"first|last|none|-?\d", value):
            raise ValueError("Input should be first, last, none or the number of an axis")
        return value

    @field_validator("mask", "angles", mode="before")
    @classmethod
    def _convert_array(cls, value: object, info: ValidationInfo) -> object:
        if isinstance(value, str | os.PathLike):
            return os.fspath(value)
        if value is None or isinstance(value, Attachment):
            return value
        from ..arrays import as_numbers
        from .base import hash_content

        option = str(info.field_name)
        array = as_numbers(value, f"The {option}")
        array = array != 0 if option == "mask" else array.astype(float)
        return Attachment(ATTACHMENT_OPTIONS[option], hash_content(array), None, array)

    @field_validator("test", mode="before")
    @classmethod
    def _convert_test_set(cls, test: object) -> object:
        if isinstance(test, str | os.PathLike):
            return os.fspath(test)
        if test is None or isinstance(test, Attachment):
            return test
        from .domains import is_data_frame
        from .memory import describe_data

        if not is_data_frame(test):
            raise InputError(f"test must be a file's path or a DataFrame, not {type(test).__name__}.")
        return Attachment("the test DataFrame", describe_data(test, None, ReadOptions()).sha256, None, test)

    @property
    def attachments(self) -> dict[str, Attachment]:
        return {name: value for name in ATTACHMENT_OPTIONS if isinstance(value := getattr(self, name), Attachment)}

    @model_serializer(mode="wrap")
    def _serialize_attachment_paths(self, dump: Callable[[ReadOptions], dict[str, Any]]) -> dict[str, Any]:
        paths = {
            option: _make_printable(str(attachment.path or ATTACHMENT_OPTIONS[option]))
            for option, attachment in self.attachments.items()
        }
        return dump(self.replace(**paths))

    @property
    def options(self) -> set[str]:
        """The names of the options that differ from their defaults, except `kind`."""
        return set(self.model_dump(exclude_defaults=True, exclude={"kind"}))


@dataclass(frozen=True)
class Source:
    """A built-in task, or a file or arrays identified by their hash when they were first read."""

    name: str
    reader: str  # the kind whose module reads it
    read_options: ReadOptions
    path: Path | None = None
    sha256: str | None = None
    arrays: tuple[Any, ...] = field(default=(), compare=False, repr=False)  # or a DataFrame

    @property
    def builtin(self) -> bool:
        return self.sha256 is None

    @property
    def suffix(self) -> str:
        return get_suffix(self.path) if self.path else ""

    @property
    def identity(self) -> list[object]:
        """The values that determine the task. They exclude the file's name and directory."""
        read_options = self.read_options.model_dump(exclude_defaults=True)
        for option, attachment in self.read_options.attachments.items():
            read_options[option] = [attachment.sha256, attachment.suffix]
        return [self.sha256 or self.name, self.reader, self.suffix, read_options]

    def read_content(self) -> Any:
        """Return the file's bytes, checked against `sha256`, or the arrays."""
        if self.path is None:
            return self.arrays
        try:
            data = self.path.read_bytes()
        except OSError as error:
            raise InputError(f"Cannot read {self.path}: {error.strerror}.") from error
        if hashlib.sha256(data).hexdigest() != self.sha256:
            raise InputError(f"{self.path} has changed since fdepth first read it.")
        return data

    def load(self, content: Any = None) -> Task:
        """Load the task. A worker that may not have access to the file passes the `content` that it received."""
        options = self.read_options
        may_be_cloud = not options.kind and options.options <= {*KINDS["shape"].options}
        module = KINDS["shape" if may_be_cloud and self.suffix in (".xyz", ".npy") else self.reader].module
        if self.builtin:
            return module.load_builtin(self)
        if content is None:
            content = self.read_content()
        has_points = self.reader in ("points", "shape")
        if self.suffix == ".npz" and options.array is None and (has_points or not options.kind):
            from ..io.point_arrays import join_point_arrays

            if (table := join_point_arrays(self.name, content, has_points)) is not None:
                return (module if has_points else KINDS["points"].module).from_memory(self, table)
        if self.suffix in ARRAY_SUFFIXES or (self.suffix in CONTAINER_SUFFIXES and self.reader != "field"):
            from ..io.volume.reader import read_plain_array

            array, array_name = read_plain_array(self.name, self.suffix, content, self.read_options.array)
            return module.from_memory(replace(self, read_options=self.read_options.replace(array=array_name)), array)
        return module.read(self, content) if self.path else module.from_memory(self, *content)


def find_source(data: Any, read_options: ReadOptions, directory: Path = Path(), values: Any = None) -> Source:
    """Resolve `data`: a built-in name, a path relative to `directory`, or in-memory data with optional `values`."""
    for option in ATTACHMENT_OPTIONS:
        name = getattr(read_options, option)
        if isinstance(name, str) and not (option == "angles" and ANGLE_RANGE.fullmatch(name)):
            read_options = read_options.replace(**{option: _load_attachment(option, name, directory)})
    if not isinstance(data, str | os.PathLike):
        from .memory import describe_data

        source = Source(**describe_data(data, values, read_options)._asdict())
    elif values is not None:
        raise InputError(f"Values require an array of points, but {os.fspath(data)!r} is a name. Omit the values.")
    else:
        source = _find_builtin(data, read_options) or _find_file(os.fspath(data), read_options, directory)
    kind = KINDS[source.reader]
    if read_options.kind not in (None, source.reader, *kind.other_kinds):
        raise InputError(f"{source.name} cannot be read with --kind {read_options.kind}: its kind is {source.reader}.")
    if read_options.array is not None and source.suffix not in (".npz", *CONTAINER_SUFFIXES):
        raise InputError(f"--array is for .npz, MATLAB, HDF5 and NetCDF files, and {source.name} is not one.")
    if read_options.missing == "NA" and source.reader not in ("table", "points"):
        raise InputError(f"--missing NA is for tables, and {source.name} is {source.reader} data. Pass a number.")
    for option in sorted(read_options.options - {"array"}):
        if option not in kind.options:
            supported_kinds = " or ".join(name for name, other in KINDS.items() if option in other.options)
            raise InputError(f"--{option} is for {supported_kinds} data, and {source.name} is {source.reader} data.")
    return source


def _find_builtin(name: object, read_options: ReadOptions) -> Source | None:
    for reader, kind in KINDS.items():
        if isinstance(name, str) and kind.builtin_pattern and re.fullmatch(kind.builtin_pattern, name):
            return Source(name, reader, read_options)
    return None


def _find_file(name: str, read_options: ReadOptions, directory: Path) -> Source:
    path = directory / Path(name).expanduser()
    sha256, suffix = _hash_file(path, name), get_suffix(path)
    reader = _select_reader(suffix, read_options)
    if reader is None and suffix == ".toml":
        raise InputError(f"{path.name} is a grid file, not data. Run it with `fdepth sweep`.")
    if reader is None or not (KINDS[reader].suffixes or KINDS[reader].extra_suffixes):
        supported = " ".join(suffix for kind in KINDS.values() for suffix in kind.suffixes)
        raise InputError(f"Cannot tell what {path.name} contains. Pass --kind, or use one of {supported}.")
    return Source(_make_printable(path.name), reader, read_options, path.absolute(), sha256)


def _select_reader(suffix: str, read_options: ReadOptions) -> str | None:
    """Return the default kind for `suffix`, unless another that reads it is requested or the options require it."""
    default = next((name for name, kind in KINDS.items() if suffix in kind.suffixes), None)
    if default is None:
        return read_options.kind
    candidates = [default, *(name for name, kind in KINDS.items() if suffix in kind.extra_suffixes)]
    if read_options.kind is not None:
        return read_options.kind if read_options.kind in candidates else default
    return next((name for name in candidates if read_options.options <= {"array", *KINDS[name].options}), default)


def _load_attachment(option: str, name: str, directory: Path) -> Attachment:
    if name == ATTACHMENT_OPTIONS[option]:
        raise InputError(f"This run's {option} was {name}, which is not stored. Fit it again with a {option} file.")
    path = directory / Path(name).expanduser()
    if not path.exists():
        raise InputError(f"There is no {option} file {path}.")
    file = Source(_make_printable(path.name), "field", ReadOptions(), path.absolute(), _hash_file(path, name))
    return Attachment(file.name, str(file.sha256), file.path, file.read_content())


def _make_printable(name: str) -> str:
    return os.fsencode(name).decode(errors="replace")


def _hash_file(path: Path, name: str) -> str:
    try:
        check_format(path, BINARY_SUFFIXES)
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is not a file. Pass one image, audio, field, mesh or table file.")
        size = path.stat().st_size
        limits.check_limit(path.name, size, "bytes", "Use a subset of the data.")
        if not size:
            raise InputError(f"{path} is empty (0 bytes).")
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except FileNotFoundError:
        hint = "" if path.suffix else format_suggestion(name, BUILTIN_TASKS)
        raise InputError(f"{name!r} is neither a file nor a built-in task (see `fdepth tasks`).{hint}") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
