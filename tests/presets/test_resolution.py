"""Tests of how options resolve to a run config."""

import pytest

from fdepth.core.config.options import Options
from fdepth.execution.dataset_summary import describe_task
from fdepth.presets.resolution import resolve_config
from support.common import load_task


@pytest.mark.parametrize("encoding", ["grid", "rff", "siren"])
def test_effort_scales_the_default_steps_and_explicit_steps_win(photo, encoding):
    dataset = describe_task(load_task(photo), builtin=False)

    def resolve(**options):
        return resolve_config(Options(encoding=encoding, **options), dataset)

    steps = resolve().training.steps
    assert resolve(effort="low") == resolve(steps=steps // 4)
    assert resolve(effort="high") == resolve(steps=4 * steps)
    assert resolve(effort="high").training.lr < resolve().training.lr
    assert resolve(effort="high", steps=7) == resolve(steps=7)
