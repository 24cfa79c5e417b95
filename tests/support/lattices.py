"""Write the predictions of a lattice task without training a model."""

from pathlib import Path

import numpy as np
from scipy.ndimage import map_coordinates

from fdepth.tasks.data_transform import RenderQuery


def make_interpolating_model(task):
    """Return a model that reproduces every sample of `task` and interpolates linearly between them."""
    channels = np.moveaxis(task.target.encode(task.values).astype(float), -1, 0)

    def predict(x):
        indices = (x * task.transform.domain.sizes).round(4).T
        return np.stack([map_coordinates(c, indices, order=1, mode="nearest") for c in channels], axis=1)

    return predict


def write_prediction(task, name, scale=None):
    return task.transform.write(
        make_interpolating_model(task), RenderQuery(scale), Path(name), Path(name), lambda fraction: None
    )
