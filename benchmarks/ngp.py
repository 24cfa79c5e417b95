"""Instant-NGP as published (Müller et al., 2022), in PyTorch and in Dr.Jit, in float32.

It has 16 levels of 2 features from 16 cells up, 2 ReLU layers of 64, and Adam at 0.01 with betas 0.9 and 0.99.
Each builder returns two functions: a training step, given row indices and a learning rate, and inference on all points.
"""

import itertools

import numpy as np

LEVELS, FEATURES, COARSEST_RESOLUTION, WIDTH = 16, 2, 16, 64
LEARNING_RATE, BETAS, EPSILON = 1e-2, (0.9, 0.99), 1e-15
PRIMES = (1, 2654435761, 805459861)


def compute_growth_factor(finest):
    return (finest / COARSEST_RESOLUTION) ** (1 / (LEVELS - 1))


def compute_resolutions(finest):
    return [int(COARSEST_RESOLUTION * compute_growth_factor(finest) ** level + 1e-6) for level in range(LEVELS)]


def count_parameters(inputs, outputs, finest, table_size):
    entries = sum(min(table_size, (cells + 1) ** inputs) for cells in compute_resolutions(finest))
    return FEATURES * entries + (LEVELS * FEATURES + 1 + WIDTH + 1 + outputs) * WIDTH + outputs


def build_pytorch(x, y, finest, table_size, compiled=False):
    import torch
    from torch import nn

    torch._dynamo.reset()
    torch.manual_seed(0)
    x, y, inputs = torch.tensor(x), torch.tensor(y), x.shape[1]
    cells = torch.tensor(compute_resolutions(finest))[:, None]  # [levels, 1]
    sizes = ((cells + 1) ** inputs).clamp(max=table_size)
    hashed, offsets = sizes < (cells + 1) ** inputs, sizes.cumsum(0) - sizes
    corners = torch.tensor(list(itertools.product((0, 1), repeat=inputs)))
    entries = nn.Parameter(1e-4 * (2 * torch.rand(int(sizes.sum()), FEATURES) - 1))
    widths = (LEVELS * FEATURES, WIDTH, WIDTH, y.shape[1])
    first, second, head = (nn.Linear(*pair) for pair in itertools.pairwise(widths))
    layers = nn.Sequential(first, nn.ReLU(), second, nn.ReLU(), head)
    adam = torch.optim.Adam([entries, *layers.parameters()], LEARNING_RATE, BETAS, EPSILON, fused=True)

    def forward(points):
        dense_index, hash_index, weight = 0, 0, 1
        for axis in range(inputs):
            position = points[:, axis, None, None] * cells  # [N, levels, 1]
            fraction, vertex = position - position.floor(), position.long() + corners[:, axis]  # [N, levels, corners]
            dense_index, hash_index = dense_index + vertex * (cells + 1) ** axis, hash_index ^ (vertex * PRIMES[axis])
            weight = weight * torch.where(corners[:, axis] == 1, fraction, 1 - fraction)
        index = torch.where(hashed, hash_index % table_size, dense_index) + offsets
        gathered = entries.index_select(0, index.ravel()).view(*index.shape, FEATURES)
        return layers((gathered * weight[..., None]).sum(2).flatten(1))

    def compute_loss(rows):
        return nn.functional.mse_loss(forward(x[rows]), y[rows])

    compute_loss = torch.compile(compute_loss, dynamic=False) if compiled else compute_loss

    def run_step(rows, lr):
        adam.param_groups[0]["lr"] = lr
        adam.zero_grad()
        compute_loss(torch.from_numpy(rows)).backward()
        adam.step()

    @torch.no_grad()
    def predict():
        return torch.cat([forward(chunk) for chunk in x.split(8192)]).numpy()

    return run_step, predict


def build_drjit(x, y, finest, table_size):
    """Use Dr.Jit's own hash grid and matmuls on the LLVM backend, where cooperative vectors were slower."""
    import drjit as dr
    from drjit import nn
    from drjit.llvm.ad import ArrayXf, Float, TensorXf, UInt32
    from drjit.opt import Adam

    rng, inputs = dr.rng(seed=0), x.shape[1]
    columns = [[Float(np.ascontiguousarray(column)) for column in array.T] for array in (x, y)]
    settings = {
        "hashmap_size": table_size - table_size % FEATURES,
        "per_level_scale": compute_growth_factor(finest),
        "rng": rng,
    }
    grid = nn.HashGridEncoding(Float, inputs, n_levels=LEVELS, n_features_per_level=FEATURES, **settings)
    layers = nn.Sequential(nn.Linear(-1, WIDTH), nn.ReLU(), nn.Linear(-1, WIDTH), nn.ReLU(), nn.Linear(-1, y.shape[1]))
    layers = layers.alloc(TensorXf, LEVELS * FEATURES, rng=rng)
    adam = Adam(LEARNING_RATE, beta_1=BETAS[0], beta_2=BETAS[1], epsilon=EPSILON)
    adam.update(layers)
    adam["entries"] = grid.params

    def forward(grid, layers, adam, points):
        layers.update({name: adam[name] for name in layers})
        grid.set_params(adam["entries"])
        return layers(TensorXf(ArrayXf(*grid(points))))

    @dr.freeze
    def run_frozen_step(grid, layers, adam, columns, rows):
        points, targets = ([dr.gather(Float, column, rows) for column in each] for each in columns)
        dr.backward(dr.mean(dr.square(forward(grid, layers, adam, points) - TensorXf(ArrayXf(*targets))), axis=None))
        adam.step()

    def run_step(rows, lr):
        adam.set_learning_rate(dr.opaque(Float, lr))
        run_frozen_step(grid, layers, adam, columns, UInt32(rows.astype(np.uint32)))
        dr.sync_thread()

    def predict():
        with dr.suspend_grad():
            return forward(grid, layers, adam, columns[0]).numpy().T

    return run_step, predict
