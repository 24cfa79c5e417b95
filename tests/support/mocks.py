"""Mocks of MLX builds and hardware that the test machine lacks."""

import contextlib
import os
from pathlib import Path
from types import SimpleNamespace

import mlx.core as mx

from fdepth.core.backends import selection


@contextlib.contextmanager
def mock_cuda_build(monkeypatch, present):
    """Mock a CUDA build with a GPU if `present`, else a CPU build. Either way MLX computes on the CPU, uncompiled."""
    state = SimpleNamespace(default=mx.gpu if present else mx.cpu)
    # A test that patches this again would otherwise restore the mock when it ends.
    monkeypatch.setattr(mx, "compile", mx.compile)
    with mx.stream(mx.cpu), monkeypatch.context() as patch:
        patch.setattr(mx, "default_device", lambda: mx.Device(state.default))
        patch.setattr(mx, "set_default_device", lambda new: setattr(state, "default", getattr(new, "type", new)))
        patch.setattr(mx, "is_available", lambda device: present or device == mx.cpu)
        patch.setattr(mx, "stream", lambda _: contextlib.nullcontext())
        patch.setattr(mx, "compile", lambda function, **_: function)
        patch.setattr(mx, "device_info", lambda _: {"device_name": "Mock", "total_memory": 20 << 30})
        patch.setattr(mx.cuda, "is_available", lambda: present)
        patch.setattr(mx.metal, "is_available", lambda: False)
        _clear_caches()
        try:
            yield state
        finally:
            _clear_caches()


def _clear_caches():
    selection.probe_gpu_error.cache_clear()
    selection.warn_once.cache_clear()


def make_driverless_environment():
    """Return environment variables under which MLX fails to import, as its CUDA build does without a GPU."""
    site = Path("site").absolute()
    files = {
        "mlx/__init__.py": "",
        "mlx/core.py": "raise ImportError('libcuda.so.1: cannot open shared object file')",
        "mlx_cuda_13-0.32.5.dist-info/METADATA": "Name: mlx-cuda-13\nVersion: 0.32.5\n",
    }
    for name, text in files.items():
        (site / name).parent.mkdir(parents=True, exist_ok=True)
        (site / name).write_text(text)
    return os.environ | {"PYTHONPATH": os.pathsep.join([str(site), os.environ.get("PYTHONPATH", "")])}
