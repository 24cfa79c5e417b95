"""Pins training results, so that they change only together with the numerics version.

Training amplifies rounding errors, so final scores differ between processors. After seven steps the two measures here
still agree to about 1e-6 on every vector width, while a 1% change of a hyperparameter moves them far more.
"""

from dataclasses import replace

import numpy as np
import pytest

from fdepth.core.config.options import Options
from fdepth.core.training.optimizers import AdamW, Muon
from fdepth.execution.dataset_summary import describe_task
from fdepth.execution.trainer import Trainer
from fdepth.presets import training
from fdepth.presets.resolution import resolve_config
from fdepth.store.schema import NUMERICS
from support.common import TINY_OPTIONS, load_task

TOLERANCE = 3e-5
PINNED_RESULTS = [
    ("astronaut", {"recipe": "study"}, (0.4446828, 0.3671496)),
    ("astronaut", {"encoding": "siren"}, (0.05848580, 0.07935962)),
    ("sines_d1_f2", {"encoding": "raw"}, (0.1753027, 0.1054042)),
    ("teacher_d2", {"encoding": "periodic"}, (1.050361, 0.2601614)),
    ("bumpy_sphere", {"encoding": "pe"}, (1.017633, 0.1632584)),
]


def measure_seven_steps(source, options):
    """Return the norm of the parameter change, and the standard deviation of the outputs on the training samples."""
    task = load_task(source)
    model_trainer = Trainer(
        task,
        resolve_config(
            Options(**TINY_OPTIONS | options | {"steps": 7, "precision": "float32"}), describe_task(task, builtin=True)
        ),
    )
    snapshots = []
    model_trainer.train(on_evaluate=lambda _, params: snapshots.append(params))
    updates = np.concatenate(
        [np.ravel(snapshots[-1][name] - initial) for name, initial in model_trainer.params.items()]
    )
    train_inputs = model_trainer.task.train.x
    return np.linalg.norm(updates.astype(float)), model_trainer.forward(snapshots[-1], train_inputs).std(dtype=float)


@pytest.mark.parametrize(("source", "options", "expected"), PINNED_RESULTS)
def test_results_change_only_with_the_numerics_version(source, options, expected, simd_target):
    """If this fails because you changed a result on purpose, increment NUMERICS and pin the new values."""
    assert NUMERICS == 3
    assert measure_seven_steps(source, options) == pytest.approx(expected, rel=TOLERANCE)


@pytest.mark.parametrize(("optimizer", "setting"), [(Muon, "momentum"), (AdamW, "scale")])
def test_pins_detect_a_one_percent_hyperparameter_change(optimizer, setting, monkeypatch):
    make_optimizers = training.make_optimizers

    def perturb(instance):
        return (
            replace(instance, **{setting: 1.01 * getattr(instance, setting)})
            if isinstance(instance, optimizer)
            else instance
        )

    monkeypatch.setattr(
        training,
        "make_optimizers",
        lambda *args: {n: perturb(instance) for n, instance in make_optimizers(*args).items()},
    )
    source, options, expected = PINNED_RESULTS[0] if optimizer is AdamW else PINNED_RESULTS[3]
    assert measure_seven_steps(source, options) != pytest.approx(expected, rel=TOLERANCE)
