"""The worker's side of a Dask call. It first checks that it would compute the same result as the caller."""

import functools
import os
import pickle
import sys
import threading
from typing import Any, NamedTuple

from ...core.backends import selection
from ...core.config.run_config import Architecture, RunConfig
from ...core.nn.registry import ENCODINGS
from ...core.threads import limit_threads
from ...errors import FdepthError, RunError
from ...store import plugins
from ...store.schema import FORMAT, NUMERICS
from ...tasks.kinds import READER_VERSION

_job_lock = threading.Lock()


class IncompatibleWorkerError(RunError):
    """A worker's installation or device is unusable, so every job would fail there."""


def get_versions() -> dict[str, object]:
    """Return the version of everything built in that decides a job's result, keyed by its name in a message."""
    return {
        "Python": "{}.{}".format(*sys.version_info),  # a custom class is sent as bytecode
        "the numerics": NUMERICS,
        "the readers": READER_VERSION,
        "the format of runs": FORMAT,
        **{f"the encoding {name}": component.version for name, component in ENCODINGS.items()},
    }


@functools.cache
def get_plugin_versions() -> dict[str, str]:
    """Return the version of the package behind each installed encoding."""
    from importlib.metadata import entry_points

    return {point.name: point.dist.version for point in entry_points(group=plugins.ENTRY_POINT_GROUP) if point.dist}


class Requirements(NamedTuple):
    """What a worker must share with the caller. It is sent as a plain tuple, which any fdepth can unpickle."""

    versions: dict[str, object]
    plugin_versions: dict[str, str]  # of the plug-in in use, if it is installed
    components: dict[str, bytes]  # the custom class and the custom loss, by their hashes
    device: str

    @classmethod
    def from_config(cls, config: RunConfig | Architecture | None) -> Requirements:
        """`config` is that of a training job, or the architecture of a timing."""
        architecture, run_config = (config.architecture, config) if isinstance(config, RunConfig) else (config, None)
        installed, components = {}, plugins.serialize_custom_code(run_config)
        if architecture and (component_hash := architecture.component_hash):
            versions = get_plugin_versions()
            installed = {name: number for name, number in versions.items() if name == architecture.encoding}
            components[component_hash] = plugins.serialize_component(component_hash)
        return cls(get_versions(), installed, components, selection.get_requested_device())

    def enforce(self) -> None:
        """Raise RunError or InputError unless this process meets them."""
        for name, expected in self.versions.items():
            if (actual := get_versions().get(name)) != expected:
                raise RunError(
                    f"It has version {actual} of {name}, and the caller has {expected}. "
                    "Install the same fdepth and Python everywhere."
                )
        for name, expected in self.plugin_versions.items():
            if (actual := get_plugin_versions().get(name, expected)) != expected:  # with none, it uses the sent class
                raise RunError(
                    f"It has version {actual} of the plug-in {name}, and the caller has {expected}. "
                    "Install the same one everywhere."
                )
        with selection.on_device(self.device):
            selection.uses_gpu()
        for component_hash, content in self.components.items():
            try:
                plugins.deserialize_component(component_hash, content)
            except ImportError as error:
                raise RunError(f"It lacks something that your custom code imports: {error}.") from error


def serve(requirement_values: tuple[Any, ...], call: bytes, *extra: Any) -> Any:
    """Check the `Requirements`, then make `call`: a pickled function and its first arguments."""
    from distributed import get_worker

    worker, requirements = get_worker(), Requirements(*requirement_values)
    os.environ.setdefault("FDEPTH_THREADS", str(worker.state.nthreads))
    with _job_lock, limit_threads():
        try:
            requirements.enforce()
        except FdepthError as error:
            raise IncompatibleWorkerError(f"The worker {worker.address} cannot take part. {error}") from error
        function, *arguments = pickle.loads(call)
        with selection.on_device(requirements.device):
            return function(*arguments, *extra)
