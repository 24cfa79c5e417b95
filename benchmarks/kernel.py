"""Time the neural tangent kernel at 512 points against torch.func."""

import numpy as np
import peers
from steps import Case, measure_seconds

from fdepth.core.config.run_config import Architecture
from fdepth.core.nn.factory import build_model
from fdepth.core.ntk import TangentKernel

POINT_COUNT = 512
CASES = [
    Case("rff", 2, 256, "residual", POINT_COUNT),
    Case("siren", 4, 256, "plain", POINT_COUNT),
]


def measure_case(case):
    import torch
    import torch.nn.functional as F

    architecture = Architecture(
        encoding=case.encoding, depth=case.depth, width=case.width, body=case.body, features=256, inputs=1, outputs=1
    )
    model, x = build_model(architecture, 4.0), np.linspace(0, 1, POINT_COUNT, dtype=np.float32)[:, None]
    params = model.init(np.random.default_rng(0))
    kernel, p = TangentKernel(model, params, 1, 1), {name: torch.tensor(value) for name, value in params.items()}
    features = peers.encode(torch, case, p.pop("encoding.frequencies", None), torch.tensor(x))

    def compute_output(p, h):
        layers = lambda h, w, b: h @ w + b, lambda h, s, b: F.layer_norm(h, s.shape, s, b), F.relu, torch.sin
        return peers.apply_network(case, p, h, *layers)[0]

    def compute_torch_kernel():
        jacobians = torch.func.vmap(torch.func.grad(compute_output), (None, 0))(p, features).values()
        return sum(j.flatten(1) @ j.flatten(1).T for j in jacobians).numpy()

    np.testing.assert_allclose(kernel(params, x), compute_torch_kernel(), atol=1e-3 * compute_torch_kernel().max())
    functions = {
        "fdepth": lambda n: [kernel(params, x) for _ in range(n)],
        "torch": lambda n: [compute_torch_kernel() for _ in range(n)],
    }
    return architecture.title, measure_seconds(functions, rounds=1)


def main():
    print("\n| Kernel | fdepth | torch.func | ratio |\n| --- | --- | --- | --- |")
    for title, times in map(measure_case, CASES):
        print(
            f"| {title} | {1e3 * times['fdepth']:.3g} | {1e3 * times['torch']:.0f} | "
            f"{times['torch'] / times['fdepth']:.1f} |"
        )
