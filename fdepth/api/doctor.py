"""Diagnose the installation and the device, without reading or writing any file."""

import math
import platform
from typing import Any, NamedTuple

from ..core.backends import installation, selection
from ..core.config.dataset_info import DatasetInfo, Sampling
from ..core.config.options import Options
from ..core.config.run_config import RunConfig
from ..core.nn.registry import ENCODINGS
from ..core.threads import get_thread_count, limit_threads
from ..errors import RunError
from ..presets.resolution import resolve_config
from ..progress import Progress, ignore_progress

PACKAGES = ("fdepth", "mlx", "mlx-metal", *installation.LINUX_PACKAGES, "llvmlite", "numpy")
CHECK_OPTIONS = {"width": 32, "features": 16, "batch": 256, "precision": "float32"}  # MLX's CPU backend is slow
TIMING_OPTIONS = {"batch": 2048}
SAMPLE_COUNT = 16_384


class ModelCase(NamedTuple):
    name: str
    options: dict[str, Any]
    loss: str = "mse"
    outputs: int = 3
    category_counts: tuple[int, ...] = ()

    def make_config(self, base_options: dict[str, Any]) -> RunConfig:
        """Return the config that `fit` would resolve for an image, with this case's outputs and categorical inputs."""
        dataset = DatasetInfo.model_construct(
            kind="image",
            loss=self.loss,
            preset_name="image",
            inputs=2 + len(self.category_counts),
            outputs=self.outputs,
            train_count=SAMPLE_COUNT,
            sample_count=SAMPLE_COUNT,
            sigma_guess=4.0,
            category_counts=self.category_counts,
            sampling=Sampling.from_scattered((0, 0), (1, 1), SAMPLE_COUNT),
        )
        return resolve_config(Options(**base_options | self.options), dataset)


CASES = [
    *(ModelCase(name, {"encoding": name}) for name in ENCODINGS),
    ModelCase("study recipe", {"encoding": "rff", "body": "plain", "recipe": "study"}),
    ModelCase("bfloat16", {"encoding": "rff", "precision": "bfloat16"}),
    ModelCase("two classes", {"encoding": "rff"}, "bce", outputs=1),
    ModelCase("table ensemble", {"encoding": "periodic", "members": 2}, "cross_entropy", category_counts=(5,)),
]


def doctor(*, device: str | None = None, progress: Progress = ignore_progress) -> dict[str, Any]:
    """Report the versions, device and thread count, then check and time a few steps of every model type.

    Returns the command's JSON. Errors are listed under `faults`, not raised.
    """
    result: dict[str, Any] = {
        "versions": {"python": platform.python_version(), **installation.get_installed_versions(*PACKAGES)},
        "system": platform.platform(),
        "threads": get_thread_count(),
        "device": None,
        "checked_against": None,
        "models": [],
    }
    errors = []
    try:
        with selection.on_device(device), limit_threads():
            chosen_device = "gpu" if selection.may_use_gpu() else None
            if chosen_device and (cause := selection.probe_gpu_error()):
                errors.append(f"MLX reports a GPU, but {cause}.")
                chosen_device = None
            with selection.on_device(chosen_device):
                result |= _check_device(progress)
    except RunError as error:  # MLX failed to load
        errors.append(str(error))
    errors += [f"{model['model']}: {model['fault']}" for model in result["models"] if model["fault"]]
    return result | {"faults": errors, "sound": not errors}


def _check_device(progress: Progress) -> dict[str, Any]:
    from ..core.backends.backend import get_backend

    backend, rows = get_backend(), []
    result = {"device": backend.describe_device(), "checked_against": "the engine" if backend.is_gpu else "MLX"}
    selection.warn_if_gpu_unused()
    for index, case in enumerate(CASES):
        progress("Checking models", index / len(CASES), case.name)
        rows.append(_check_case(case, on_gpu=backend.is_gpu))
    return {**result, "models": rows}


def _check_case(case: ModelCase, on_gpu: bool) -> dict[str, Any]:
    from ..execution.device_check import measure_differences, measure_step_seconds

    row: dict[str, Any] = {"model": case.name}
    row |= dict.fromkeys(("output_difference", "training_difference", "step_ms", "engine_step_ms", "fault"))
    try:
        differences = measure_differences(case.make_config(CHECK_OPTIONS), case.loss)
        row["fault"] = differences.find_error(in_bfloat16=case.options.get("precision") == "bfloat16")
        if not math.isfinite(sum(differences)):
            return row
        row |= {"output_difference": differences.outputs, "training_difference": differences.training}
        timed_config = case.make_config(TIMING_OPTIONS)
        row["step_ms"] = 1000 * measure_step_seconds(timed_config, case.loss)
        if on_gpu:
            with selection.on_device("cpu"):
                row["engine_step_ms"] = 1000 * measure_step_seconds(timed_config, case.loss)
    except Exception as error:  # an untested device may raise anything, and the remaining cases should still run
        row["fault"] = f"{type(error).__name__}: {error}"
    return row
