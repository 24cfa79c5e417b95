"""Track the requested `--device`, and probe for a working GPU.

A request imports nothing heavy, so cached runs stay fast. It takes effect at the latest in `get_backend`.
"""

import contextlib
import contextvars
import functools
import logging
import sys
from collections.abc import Callable, Iterator

from ...errors import InputError, format_suggestion
from ..lazy_imports import mx
from ..threads import limit_threads
from . import installation

DEVICES = ("auto", "cpu", "gpu")
_requested_device = contextvars.ContextVar[str | None]("device", default=None)


def get_requested_device() -> str:
    return _requested_device.get() or "auto"


@contextlib.contextmanager
def on_device(device: str | None) -> Iterator[None]:
    """Compute on the "cpu" or on the "gpu". None keeps the current choice.

    "auto" is the CPU, but lets `execution.device_choice` move a command's training to a GPU.
    """
    if device is not None and device not in DEVICES:
        raise InputError(f"--device must be auto, cpu or gpu, not {device!r}.{format_suggestion(str(device), DEVICES)}")
    previous = mx.default_device() if _is_mlx_loaded() else None
    device = device or get_requested_device()
    is_outermost = _requested_device.get() is None
    if device == "auto" and is_outermost and previous and previous.type == mx.cpu and mx.is_available(mx.gpu):
        device = "cpu"  # the caller has made the CPU MLX's default device
    token = _requested_device.set(device)
    try:
        with installation.wrap_mlx_import_errors():
            apply_requested_device()
            yield
    finally:
        _requested_device.reset(token)
        if _is_mlx_loaded():
            mx.set_default_device(previous or (mx.gpu if mx.is_available(mx.gpu) else mx.cpu))
        apply_requested_device()


def with_device[**Arguments, Result](function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Run the function on the device that its keyword `device` names."""

    @functools.wraps(function)
    def call_on_device(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        with on_device(kwargs.get("device")):  # type: ignore[arg-type]
            return function(*args, **kwargs)

    return call_on_device


def with_device_and_thread_limit[**Arguments, Result](
    function: Callable[Arguments, Result],
) -> Callable[Arguments, Result]:
    """Like `with_device`, and limit the libraries' thread counts during the call."""
    return with_device(limit_threads()(function))


def apply_requested_device() -> None:
    """Set MLX's default device, if a device has been requested and MLX is loaded."""
    if _requested_device.get() and _is_mlx_loaded():
        mx.set_default_device(mx.gpu if get_requested_device() == "gpu" and not probe_gpu_error() else mx.cpu)


def uses_gpu() -> bool:
    """Return whether "gpu" is requested. Raise InputError if it is, and none works."""
    if get_requested_device() != "gpu":
        return False
    if error := probe_gpu_error():
        needs_cuda = sys.platform == "linux" and not mx.cuda.is_available()
        advice = f" {installation.format_cuda_advice()}" if needs_cuda else ""
        raise InputError(f"--device gpu needs a GPU that MLX can use, but {error}.{advice}")
    return True


def may_use_gpu() -> bool:
    """Return whether the device is "auto", and MLX reports a GPU."""
    return get_requested_device() == "auto" and mx.is_available(mx.gpu)


def _is_mlx_loaded() -> bool:
    return "mlx.core" in sys.modules


@functools.cache
def probe_gpu_error() -> str | None:
    """Return why no GPU is usable, or None. Runs a test kernel, since a CUDA build may report an unusable GPU."""
    if not mx.is_available(mx.gpu):
        return "MLX finds none" if mx.cuda.is_available() else "MLX's CPU build is installed"
    try:
        with mx.stream(mx.gpu):
            mx.eval(mx.compile(lambda x: mx.sin(x @ x) + 1)(mx.ones((2, 2))))
    except RuntimeError as error:
        return f"a test kernel failed on it ({' '.join(str(error).split())[:300]})"
    return None


@functools.cache  # a fit compiles many models; warn only once
def warn_once(message: str) -> None:
    logging.getLogger("fdepth").warning(message)


def warn_if_gpu_unused() -> None:
    """Warn if the device is "auto" and an NVIDIA driver is present, but MLX has no CUDA support."""
    if get_requested_device() == "auto" and not mx.cuda.is_available() and installation.NVIDIA_DRIVER.exists():
        advice = installation.format_cuda_advice()
        warn_once(f"This machine has an NVIDIA GPU, but MLX's CPU build is installed. {advice}")
