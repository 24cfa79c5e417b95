"""Load a stored run or a model file."""

import os
from typing import Any

from ..store import plugins
from ..store.run_store import RunStore
from ..store.stored_run import RunReference
from .run import Run


def load(
    run: RunReference = "last",
    *,
    results: str | os.PathLike[str] | None = None,
    encoding: Any = None,
    model: Any = None,
) -> Run:
    """Return the run with that name, id, id prefix, directory or model file. `last` is the latest fit.

    A run with a custom `encoding` or `model` loads without it, and is evaluated once that is installed or passed here.
    """
    stored_run = RunStore(results).find(run)
    for component in (encoding, model):
        if component is not None:
            plugins.require_component(stored_run.record.config.architecture, component)
    return Run.from_stored(stored_run)
