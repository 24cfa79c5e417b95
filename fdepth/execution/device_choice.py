"""Resolve `--device auto` for the training that a command still has to do.

All of a command's jobs run on one device, so that their training times are comparable.
"""

import platform
import time
from collections.abc import Hashable

from ..core.backends import installation, selection
from ..core.config.frozen_model import FrozenModel
from ..core.config.run_config import RunConfig
from ..core.flops import estimate_training_flops
from ..core.threads import get_thread_count, limit_threads
from ..errors import InputError
from ..store.schema import hash_key
from .computation import Search
from .evaluator import Evaluator
from .jobs import OVERHEAD_FLOPS, TrainRun

ENGINE_FLOPS_PER_SECOND = 5e10  # of one thread; only decides whether a check is worth its time
MIN_SECONDS_PER_CHECK = 30  # a check compiles a model's kernels, which takes about this long on CUDA
MIN_SPEEDUP = 1.5  # allows for the noise of a few timed steps
MAX_CHECK_BATCH_SIZE = 256


class GpuCheck(FrozenModel):
    """One model's result on the GPU. `error` says how it fails or differs from the engine."""

    error: str | None = None
    compile_seconds: float = 0.0  # the time of the comparison with the engine, which compiles the kernels
    gpu_step_seconds: float = 0.0
    engine_step_seconds: float = 0.0


def choose_device(evaluator: Evaluator, search: Search) -> str | None:
    """Return "gpu" if it is correct and faster for what `search` may still train. None keeps the requested device."""
    if not evaluator.ready_jobs or not selection.may_use_gpu():
        return None
    costs, placeholders = evaluator.forecast(search)
    runs = {run.identity: run for run in placeholders.values() if isinstance(run, TrainRun)}.values()
    configs = [run.config for run in runs]
    # Of each model type, the run with the most expensive step is checked and timed.
    largest = {_get_model_type(run.config): run for run in sorted(runs, key=lambda r: _estimate_step_flops(r.config))}
    keys = {model_type: _make_key(run) for model_type, run in largest.items()}
    stored = {model_type: evaluator.store.get_cached_result(key) for model_type, key in keys.items()}
    engine_seconds = sum(costs) / (ENGINE_FLOPS_PER_SECOND * get_thread_count())
    if not configs or engine_seconds < MIN_SECONDS_PER_CHECK * list(stored.values()).count(None):
        return None
    if cause := selection.probe_gpu_error():
        selection.warn_once(f"MLX reports a GPU, but {cause}. Models run on the CPU instead.")
        return None

    checks: dict[Hashable, GpuCheck] = {}
    for model_type, run in largest.items():
        if (values := stored[model_type]) is None:
            evaluator.progress(f"Checking {run.config.title} on the GPU", len(checks) / len(largest))
            values = _check_gpu(run, evaluator).model_dump()
            if values["gpu_step_seconds"]:  # an exception may be transient, as when the GPU's memory is full
                evaluator.store.check_writable()
                evaluator.store.put_cached_result(keys[model_type], values)
        check = checks[model_type] = GpuCheck(**values)
        if check.error:
            selection.warn_once(f"On the GPU, {run.config.title} fails its check: {check.error}. Using the CPU.")
            return None

    # Probes add steps in proportion to their FLOPs. A smaller model's step is taken to be no faster on the GPU.
    probe_factor = (sum(costs) - OVERHEAD_FLOPS * len(configs)) / sum(map(estimate_training_flops, configs))
    gpu_seconds, engine_seconds = sum(check.compile_seconds for check in checks.values()), 0.0
    for config in configs:
        model_type, step_count = _get_model_type(config), probe_factor * config.training.steps
        relative_flops = _estimate_step_flops(config) / _estimate_step_flops(largest[model_type].config)
        gpu_seconds += step_count * checks[model_type].gpu_step_seconds
        engine_seconds += step_count * checks[model_type].engine_step_seconds * relative_flops
    return "gpu" if MIN_SPEEDUP * gpu_seconds < engine_seconds else None


def _get_model_type(config: RunConfig) -> Hashable:
    """Configs of one type differ only in sizes and constants, so they share their operations."""
    architecture, training = config.architecture, config.training
    model = architecture.encoding, architecture.component_hash, architecture.body, architecture.members > 1
    return model, training.optimizer, training.loss, training.loss_hash


def _estimate_step_flops(config: RunConfig) -> float:
    return estimate_training_flops(config) / config.training.steps


def _make_key(run: TrainRun) -> str:
    from ..core.backends.backend import GpuBackend, LlvmBackend

    machine = platform.node(), GpuBackend().describe_device(), LlvmBackend().describe_device(), platform.platform()
    versions = installation.get_installed_versions("fdepth", "mlx", "llvmlite", *installation.LINUX_PACKAGES)
    training = run.config.training
    step = training.batch_size, training.optimizer, training.precision, training.loss, training.loss_hash
    return f"gpu-{hash_key(machine, versions, run.config.architecture, run.dataset.loss, step)}"


@limit_threads()
def _check_gpu(run: TrainRun, evaluator: Evaluator) -> GpuCheck:
    from .device_check import measure_differences, measure_step_seconds

    config, loss = run.config.replace_architecture(spline=None), run.dataset.loss  # a spline is solved on the CPU
    transform = evaluator.load_task(run.source).transform if config.training.loss else None
    checked_config = config.replace_training(
        batch_size=min(config.training.batch_size, MAX_CHECK_BATCH_SIZE), precision="float32"
    )
    try:
        with selection.on_device("cpu"):
            engine_step_seconds = measure_step_seconds(config, loss, transform)
        with selection.on_device("gpu"):
            start = time.perf_counter()
            return GpuCheck(
                error=measure_differences(checked_config, loss, transform, checks_stack=True).find_error(),
                compile_seconds=time.perf_counter() - start,
                gpu_step_seconds=measure_step_seconds(config, loss, transform),
                engine_step_seconds=engine_step_seconds,
            )
    except InputError:
        raise
    except Exception as error:  # an untested device may raise anything
        return GpuCheck(error=f"{type(error).__name__}: {error}")
