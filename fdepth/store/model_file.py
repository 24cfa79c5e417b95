"""A model file: a run's record, transform and weights in one safetensors file. See docs/model-files.md.

The metadata has one entry, a JSON manifest. Its checksum covers the rest of the manifest and every tensor.
"""

import hashlib
import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors
import safetensors.numpy

from .. import limits
from ..core.config.declarations import MAX_MEMBERS, MAX_WIDTH
from ..core.config.run_config import RunConfig
from ..core.nn.residuals import RESIDUAL_SCOPE
from ..core.types import Array, Params
from ..errors import InputError
from ..tasks.data_transform import DataTransform
from ..tasks.kinds import get_kind
from .quantization import RANGE_SUFFIX, decode_tensors
from .redaction import redact_record, redact_transform
from .schema import FORMAT, ModelFileRecord, RunRecord

VERSION = 1  # of the layout. Earlier versions must still open, and each has a test fixture.
MANIFEST_KEY = "fdepth"
MAX_DEPTH, MAX_MANIFEST_BYTES = 256, 90_000_000  # safetensors reads no header above 100 MB


class ModelFile(NamedTuple):
    record: ModelFileRecord
    transform: DataTransform
    params: Params


def encode_model_file(record: RunRecord, transform: DataTransform, tensors: Params, dtype: str) -> bytes:
    """Return the file's content. `tensors` are stored as they are, and `dtype` is the type of most of them."""
    fields = redact_record(record).model_dump(mode="json", include=set(RunRecord.model_fields), exclude_defaults=True)
    manifest = {
        "version": VERSION,
        "dtype": dtype,
        "record": fields | {"format": record.format, "numerics": record.numerics},
        "transform": json.loads(redact_transform(transform).model_dump_json(exclude_defaults=True)),
    }
    text = json.dumps(manifest | {"sha256": _compute_checksum(manifest, tensors)}, separators=(",", ":"))
    _check_value_count("The model", {name: values.shape for name, values in tensors.items()})
    if len(text) > MAX_MANIFEST_BYTES:
        raise InputError(f"The transform has {len(text):,} bytes; a model file's limit is {MAX_MANIFEST_BYTES:,}.")
    return safetensors.numpy.save(tensors, {MANIFEST_KEY: text})


def read_model_file(path: Path) -> ModelFile:
    """Read and verify the file. Its size and its version are checked before any tensor is read."""
    try:
        size = path.stat().st_size
        limits.check_limit(path.name, size, "bytes", "It is too large for a model file.")
        path.open("rb").close()  # safetensors reports any failure to open a file as its absence
        with safetensors.safe_open(path, "numpy") as file:
            if (text := (file.metadata() or {}).get(MANIFEST_KEY)) is None:
                raise InputError(f"{path} is not an fdepth model file. `fdepth export RUN -o FILE` writes one.")
            manifest, names = json.loads(text), file.keys()
            if manifest["version"] > VERSION or manifest["record"]["format"] > FORMAT:
                raise InputError(f"The model file {path} is from a later fdepth. Upgrade to open it.")
            _check_value_count(path.name, {name: file.get_slice(name).get_shape() for name in names})
            tensors = {name: file.get_tensor(name) for name in names}
        checksum = manifest.pop("sha256")
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error
    except (safetensors.SafetensorError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{path} is not a model file, or is damaged or truncated ({error}).") from error
    if checksum != _compute_checksum(manifest, tensors):
        raise InputError(f"The model file {path} is damaged: its content does not match its checksum.")
    try:
        record = ModelFileRecord(**manifest["record"], dtype=manifest["dtype"], checksum=checksum, file_bytes=size)
        transform_class = get_kind(record.dataset.kind).module.TRANSFORM_CLASS
        transform = transform_class.model_validate_json(json.dumps(manifest["transform"]))
        params = decode_tensors(tensors)
    except (ValueError, LookupError, TypeError) as error:
        raise InputError(f"The model file {path} has unknown fields. Upgrade fdepth to open it.") from error
    record = record.replace(origin=record.origin.replace(name=path.name))
    return ModelFile(record, transform, params)


def check_parameters(path: Path, config: RunConfig, params: Params) -> None:
    """Raise InputError unless `params` are those of `config`'s model. Compiled kernels do not check shapes."""
    from ..core.nn.factory import build_model

    architecture = config.architecture
    if architecture.depth > MAX_DEPTH or architecture.width > MAX_WIDTH or architecture.members > MAX_MEMBERS:
        raise InputError(f"The model file {path} has {architecture.title}, which is beyond the limits of `fit`.")
    count = architecture.weight_count + (architecture.grid.parameter_count if architecture.grid else 0)
    count += (architecture.features or 0) * architecture.inputs + sum(architecture.category_counts)
    limits.check_limit(path.name, architecture.members * count, "parameters", "It is too large for a model file.")
    initial = build_model(architecture, config.sigma).init(np.random.default_rng(0))
    expected = {name: (values.shape, values.dtype) for name, values in initial.items()}
    actual = {name: (v.shape, v.dtype) for name, v in params.items() if not name.startswith(f"{RESIDUAL_SCOPE}.")}
    if mismatches := expected.items() ^ actual.items():
        name = min(name for name, _ in mismatches)
        raise InputError(f"The model file {path} is damaged: the tensor {name!r} does not match its architecture.")


def _check_value_count(subject: str, shapes: Mapping[str, Any]) -> None:
    count = sum(math.prod(shape) for name, shape in shapes.items() if not name.endswith(RANGE_SUFFIX))
    limits.check_limit(subject, count, "parameters", "It is too large for a model file.")


def _compute_checksum(manifest: dict[str, Any], tensors: Mapping[str, Array]) -> str:
    hasher = hashlib.sha256(json.dumps(manifest, sort_keys=True).encode())
    for name, values in sorted(tensors.items()):
        hasher.update(json.dumps([name, values.dtype.name, values.shape]).encode())
        hasher.update(values.tobytes())
    return hasher.hexdigest()
