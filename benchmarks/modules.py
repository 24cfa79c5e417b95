"""Time a training step of custom modules, and of an eikonal loss, against PyTorch and `torch.compile`.

Each module is written once, against the names that `mlx.nn` and `torch.nn` share. Both sides start from the same
parameters, and their gradients are compared before they are timed. With FDEPTH_THREADS=1, it measures CPU time.
"""

import functools
import time

import mlx.core as mx
import mlx.nn
import numpy as np
import peers
import steps
import torch

from fdepth.core import models
from fdepth.core.backends import llvm
from fdepth.core.backends.backend import get_backend
from fdepth.core.custom_objective import build_custom_objective
from fdepth.core.nn.modules import ModuleAdapter
from fdepth.core.threads import get_thread_count
from fdepth.core.training.custom_loss import CustomLoss, SourceUnits
from fdepth.core.training.losses import compute_mse
from fdepth.core.training.optimizers import AdamW
from fdepth.core.types import TrainingProblem

BATCH_SIZE, SGEMM_SIZE = 4096, 1024
EIKONAL_WEIGHT = 0.1


def define_modules(nn, xp, make_list):
    class Nerf(nn.Module):
        """Octaves of sines, and ReLU layers with a concatenated skip (Mildenhall et al., 2020)."""

        def __init__(self, inputs, outputs, width=128):
            super().__init__()
            features = 13 * inputs
            self.layers = make_list([nn.Linear(n, width) for n in (features, width, width + features, width)])
            self.head = nn.Linear(width, outputs)

        def __call__(self, x):
            h = x = xp.concatenate([x, *(f(2**k * np.pi * x) for k in range(6) for f in (xp.sin, xp.cos))], 1)
            for i, layer in enumerate(self.layers):
                h = nn.ReLU()(layer(xp.concatenate([h, x], 1) if i == 2 else h))
            return xp.sigmoid(self.head(h))

    class Gated(nn.Module):
        """Tanh layers that blend two embeddings of the point (Wang et al., 2021)."""

        def __init__(self, inputs, outputs, width=64):
            super().__init__()
            self.first, self.second = nn.Linear(inputs, width), nn.Linear(inputs, width)
            self.layers = make_list([nn.Linear(n, width) for n in (inputs, width, width, width)])
            self.head = nn.Linear(width, outputs)

        def __call__(self, x):
            u, v = xp.tanh(self.first(x)), xp.tanh(self.second(x))
            for layer in self.layers:
                gate = xp.tanh(layer(x))
                x = (1 - gate) * u + gate * v
            return self.head(x)

    class SwiGlu(nn.Module):
        """Residual blocks of RMSNorm and a gated SiLU layer (Shazeer, 2020), on learned sines."""

        def __init__(self, inputs, outputs, width=96):
            super().__init__()
            self.embedding, self.head = nn.Linear(inputs, width), nn.Linear(width, outputs)
            self.norms = make_list([nn.RMSNorm(width, 1e-5) for _ in range(2)])
            self.gates, self.ups = (make_list([nn.Linear(width, 2 * width) for _ in range(2)]) for _ in range(2))
            self.downs = make_list([nn.Linear(2 * width, width) for _ in range(2)])

        def __call__(self, x):
            h = xp.sin(10 * self.embedding(x))
            for norm, gate, up, down in zip(self.norms, self.gates, self.ups, self.downs, strict=True):
                z = norm(h)
                h = h + down(nn.SiLU()(gate(z)) * up(z))
            return self.head(h)

    class Distance(nn.Module):
        """Softplus layers with a concatenated skip, as signed distances are fitted with (Gropp et al., 2020)."""

        def __init__(self, inputs, outputs, width=128):
            super().__init__()
            self.layers = make_list([nn.Linear(n, width) for n in (inputs, width, width + inputs, width)])
            self.head = nn.Linear(width, outputs)

        def __call__(self, x):
            h = x
            for i, layer in enumerate(self.layers):
                h = nn.Softplus()(100 * layer(xp.concatenate([h, x], 1) if i == 2 else h)) / 100
            return self.head(h)

    class Sines(nn.Module):
        """Sine layers (Sitzmann et al., 2020)."""

        def __init__(self, inputs, outputs, width=192):
            super().__init__()
            self.layers = make_list([nn.Linear(n, width) for n in (inputs, width, width)])
            self.head = nn.Linear(width, outputs)

        def __call__(self, x):
            for i, layer in enumerate(self.layers):
                x = xp.sin((4 if i else 30) * layer(x))
            return self.head(x)

    return {module.__name__: module for module in (Nerf, Gated, SwiGlu, Distance, Sines)}


def compute_eikonal_loss(model, points, values):
    slope = mx.linalg.norm(model.gradient(points)[:, 0], axis=1)
    return mx.abs(model(points) - values)[:, 0] + EIKONAL_WEIGHT * mx.square(slope - 1)


def build_fdepth(model, params, x, y, is_eikonal):
    objective = models.make_objective(model, compute_mse)
    if is_eikonal:
        units = SourceUnits(lambda z, _: z, lambda z, _: z, np.ones(1), np.zeros(3), np.ones(3))
        objective = build_custom_objective(CustomLoss(compute_eikonal_loss, units), model, params, x, y)
    optimizers = dict.fromkeys(params, AdamW(betas=peers.BETAS, decay=peers.DECAY))
    return llvm.LlvmTrainStep(TrainingProblem(objective, params, optimizers, x, y, BATCH_SIZE), get_thread_count())


def build_pytorch(module, params, x, y, is_eikonal, compiled):
    """Return a function that trains on batches of rows, and one that leaves a batch's gradient in `module`."""
    module.load_state_dict({name: torch.tensor(value) for name, value in params.items()})
    optimizer = torch.optim.AdamW(
        module.parameters(), peers.LEARNING_RATE, peers.BETAS, weight_decay=peers.DECAY, fused=True
    )
    x, y = torch.tensor(x), torch.tensor(y)

    def compute_loss(x, y):
        if not is_eikonal:
            return torch.nn.functional.mse_loss(module(x), y)
        if compiled:  # torch.compile cannot differentiate twice through torch.autograd.grad
            values, pull_back = torch.func.vjp(module, x)
            (gradient,) = pull_back(torch.ones_like(values))
        else:
            values = module(x.requires_grad_())
            (gradient,) = torch.autograd.grad(values.sum(), x, create_graph=True)
        return (values - y).abs().mean() + EIKONAL_WEIGHT * (gradient.norm(dim=1) - 1).square().mean()

    loss = torch.compile(compute_loss, fullgraph=True, dynamic=False) if compiled else compute_loss

    def compute_gradients(rows):
        optimizer.zero_grad()
        rows = torch.from_numpy(rows)
        loss(x.index_select(0, rows), y.index_select(0, rows)).backward(inputs=list(module.parameters()))

    def train(batches):
        for rows in batches:
            compute_gradients(rows)
            optimizer.step()

    return train, compute_gradients


def measure_module(name, is_eikonal, clock):
    """Return the seconds of a step by library, and the FLOPs of its matmuls as PyTorch counts them."""
    (inputs, outputs), rng = (3, 1) if is_eikonal else (2, 3), np.random.default_rng(0)
    model = ModuleAdapter(functools.partial(define_modules(mlx.nn, mx, list)[name], inputs, outputs), inputs, outputs)
    params, (x, y) = model.init(rng), (rng.random((steps.ROW_COUNT, n), np.float32) for n in (inputs, outputs))
    batches = rng.integers(steps.ROW_COUNT, size=(500, BATCH_SIZE))
    train_step = build_fdepth(model, params, x, y, is_eikonal)
    train_step.run(batches[:1], np.array([[0, 1]]))
    gradient = np.concatenate([*train_step.layout.unpack(train_step.gradients.sum(axis=0)).values()], axis=None)
    trainers = {"fdepth": lambda n: train_step.run(batches[:n], np.tile([peers.LEARNING_RATE, 100], (n, 1)))}
    for library in ("PyTorch", "compiled"):
        torch._dynamo.reset()
        module = define_modules(torch.nn, torch, torch.nn.ModuleList)[name](inputs, outputs)
        train, compute_gradients = build_pytorch(module, params, x, y, is_eikonal, library == "compiled")
        compute_gradients(batches[0])
        expected = np.concatenate([module.get_parameter(key).grad for key in train_step.layout.shapes], axis=None)
        assert gradient @ expected > 0.9999 * np.linalg.norm(gradient) * np.linalg.norm(expected), library
        if library == "PyTorch":
            with torch.profiler.profile(with_flops=True) as profile:
                compute_gradients(batches[0])
        trainers[library] = lambda n, train=train: train(batches[:n])
    matrix = np.ones((SGEMM_SIZE, SGEMM_SIZE), np.float32)
    trainers["sgemm"] = lambda n: [matrix @ matrix for _ in range(n)]  # in the same rounds, so under the same load
    flops = sum(event.flops for event in profile.events() if event.name in ("aten::mm", "aten::addmm"))
    return steps.measure_seconds(trainers, rounds=10, round_seconds=0.08, clock=clock), flops


def main():
    torch.set_num_threads(get_thread_count())
    torch.set_flush_denormal(True)  # as fdepth does
    clock = time.process_time if get_thread_count() == 1 else time.perf_counter
    cases = {"Nerf": False, "Gated": False, "SwiGlu": False, "Distance": True, "Sines": True}
    print(f"{get_backend().describe_device()}. Times in ms.\n")
    print(f"| Training step | fdepth | PyTorch | compiled | ratio | of sgemm | its GFLOP/s |\n|{' --- |' * 7}")
    for name, is_eikonal in cases.items():
        times, flops = measure_module(name, is_eikonal, clock)
        sgemm_flops = 2 * SGEMM_SIZE**3 / times.pop("sgemm")
        ratio, fraction = (
            min(times["PyTorch"], times["compiled"]) / times["fdepth"],
            flops / times["fdepth"] / sgemm_flops,
        )
        label, cells = (
            f"{name}, {'eikonal' if is_eikonal else 'MSE'}",
            " | ".join(f"{1e3 * t:.3g}" for t in times.values()),
        )
        print(f"| {label} | {cells} | {ratio:.2f} | {fraction:.0%} | {sgemm_flops / 1e9:.0f} |", flush=True)


if __name__ == "__main__":
    main()
