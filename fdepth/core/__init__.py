"""Models, optimizers and training. This package operates on arrays and is independent of file formats."""

import os

os.environ.setdefault("MLX_ENABLE_TF32", "0")  # on by default on CUDA, and too coarse for errors near 1e-7
