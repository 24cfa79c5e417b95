"""Detect MLX's Linux builds, and format the commands that switch between them. Imports nothing heavy.

The CPU and CUDA packages install the same library file, so the last one installed is active, and removing either breaks
both. fdepth requires the CPU package. While pip lists it as installed, reinstalling fdepth does not overwrite the file.
"""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path

from ...errors import RunError

NVIDIA_DRIVER = Path("/dev/nvidiactl")
LINUX_PACKAGES = ("mlx-cpu", "mlx-cuda-12", "mlx-cuda-13")


def get_installed_versions(*packages: str) -> dict[str, str]:
    """Return the version of each of `packages` that is installed."""
    from importlib.metadata import PackageNotFoundError, version

    versions = {}
    for package in packages:
        with contextlib.suppress(PackageNotFoundError):
            versions[package] = version(package)
    return versions


def format_install_commands(cuda: bool) -> str:
    """Return shell commands that install the CPU or the CUDA build, whichever build is installed now."""
    pin = "".join(f"=={version}" for version in get_installed_versions("mlx").values())
    extras = ("cpu", "cuda13") if cuda else ("cpu",)
    installs = [f'pip install "mlx[{extra}]{pin}"' for extra in extras]
    return " && ".join([f"pip uninstall -y {' '.join(LINUX_PACKAGES)}", *installs])


def format_cuda_advice() -> str:
    return f"For MLX's CUDA build, which needs NVIDIA's driver 580 or later, run: {format_install_commands(cuda=True)}"


@contextlib.contextmanager
def wrap_mlx_import_errors() -> Iterator[None]:
    """Raise RunError if MLX fails to import, as its CUDA build does without a GPU. The LLVM backend needs MLX too."""
    try:
        yield
    except ImportError as error:
        if "mlx" not in sys.modules or "mlx.core" in sys.modules:  # a failed import leaves "mlx" without "mlx.core"
            raise
        message = f"MLX does not load: {error}."
        if get_installed_versions(*LINUX_PACKAGES[1:]):
            message += " Its CUDA build needs a visible NVIDIA GPU and a recent driver, even for --device cpu."
        if sys.platform == "linux":
            message += f" For its CPU build, run: {format_install_commands(cuda=False)}"
        raise RunError(message) from error
