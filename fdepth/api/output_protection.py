"""Prevent `predict` and the exports from overwriting sources, inputs and stored runs."""

import hashlib
import os
from pathlib import Path

from ..errors import InputError
from ..store.run_directory import is_run_file
from ..store.run_store import RunStore
from ..store.stored_run import StoredRun


def check_output_path(
    output: Path, run: StoredRun, results: str | os.PathLike[str] | None, *inputs: Path | None
) -> None:
    """Raise InputError if `output` is a file of a stored run, a run's source or a copy of one, or in `inputs`."""
    if is_run_file(output):
        raise InputError(f"Writing {output} would overwrite a file of a stored run. Choose another -o.")
    if not output.is_file():
        return
    if any(path and path.exists() and output.samefile(path) for path in inputs):
        raise InputError(f"Writing {output} would overwrite the input. Choose another -o.")
    try:
        with output.open("rb") as file:
            output_sha256 = hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"Cannot read the existing file {output}: {error.strerror}.") from error
    store_roots = {RunStore(results).root}
    if not run.is_model_file:  # a run given by path may be in another store
        store_roots.add(run.path.parent.parent)
    sources = [(run.record.origin.path, run.record.origin.sha256)]
    sources += [source for root in store_roots for source in RunStore(root).iter_sources()]
    for path, sha256 in sources:
        if sha256 == output_sha256 or (path and os.path.exists(path) and output.samefile(path)):
            raise InputError(f"Writing {output} would overwrite the source of a run, or its copy. Choose another -o.")
