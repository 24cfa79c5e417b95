"""Render a run's preview over the course of training as a GIF."""

import io

import numpy as np
from PIL import Image

from .. import montage
from ..core.config.run_config import RunConfig
from ..core.predictor import Predictor
from ..core.types import Params
from ..execution.trainer import Trainer
from ..progress import Progress
from ..tasks.base import Samples, Task

FRAME_COUNT, MAX_FRAME_SIDE, VAL_SAMPLE_COUNT = 24, 1100, 2048


def render_animation(task: Task, config: RunConfig, progress: Progress, initial_params: Params | None = None) -> bytes:
    """Retrain `config` deterministically and return the GIF. Frames are log-spaced, as early steps change most."""
    steps, interval = config.training.steps, max(1, config.training.steps // 100)
    frame_steps = {*(interval * np.geomspace(1, steps / interval, FRAME_COUNT).astype(int)), steps}
    val_samples = Samples(task.val.x[:VAL_SAMPLE_COUNT], task.val.y[:VAL_SAMPLE_COUNT])
    trainer, frames = Trainer(task, config.replace_training(eval_interval=interval), val_samples, initial_params), []

    def capture_frame(step: int, params: Params) -> None:
        if step in frame_steps:
            predict = Predictor(config, params, int(np.argmin(trainer.compute_errors(params))))
            image = Image.open(io.BytesIO(trainer.task.render_preview(predict))).convert("RGB")
            image.thumbnail((MAX_FRAME_SIDE, MAX_FRAME_SIDE))
            frames.append(montage.make_strip([(f"step {step:,} of {steps:,}", image)]))

    trainer.train(lambda step, _: progress("Animating", step / steps), capture_frame)
    buffer, durations_ms = io.BytesIO(), [200] * (len(frames) - 1) + [2000]
    frames[0].save(buffer, "GIF", save_all=True, append_images=frames[1:], duration=durations_ms, loop=0)
    return buffer.getvalue()
