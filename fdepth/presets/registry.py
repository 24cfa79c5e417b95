"""The presets, by the `preset_name` that a task gives. The names are stored in runs."""

from . import image, scattered, shape, signal, table, tomography

PRESETS = {
    "image": image.IMAGE,
    "volume": image.VOLUME,
    "holes": image.HOLES,
    "signal": signal.SERIES,
    "sound": signal.SOUND,
    "shape": shape.SHAPE,
    "mesh": shape.MESH,
    "cloud": shape.CLOUD,
    "table": table.TABLE,
    "points": scattered.POINTS,
    "sinogram": tomography.SINOGRAM,
    "sines": scattered.SINES,
    "sawtooth": scattered.SAWTOOTH,
    "waves": scattered.WAVES,
    "teacher": scattered.TEACHER,
}
