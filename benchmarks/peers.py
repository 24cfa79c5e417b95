"""Idiomatic implementations of the same models in PyTorch, JAX and ONNX Runtime.

Each builder returns two functions: a whole training step (draw a batch, gradient, update) and inference on a batch.
ONNX Runtime has only the second. Fixed features are precomputed for training.
"""

import functools
import io
import math
import warnings

import numpy as np

BETAS, DECAY, LEARNING_RATE, MOMENTUM = (0.9, 0.95), 0.01, 1e-4, 0.9


def has_fixed_features(case):
    return case.encoding in ("pe", "rff")


def encode(xp, case, frequencies, x):
    if case.encoding in ("raw", "siren"):
        return x
    if case.encoding in ("rff", "lff"):
        angles = 2 * math.pi * (x @ frequencies)
    else:
        angles = (2 * math.pi * x[:, :, None] * frequencies.reshape(x.shape[1], -1)).reshape(len(x), -1)
    return xp.concatenate([xp.cos(angles), xp.sin(angles)], 1)


def apply_network(case, p, h, linear, norm, relu, sin):
    act = (lambda z: sin(30 * z)) if case.encoding == "siren" else relu
    h = act(linear(h, p["hidden.0.weight"], p["hidden.0.bias"]))
    for i in range(1, case.depth):
        z = norm(h, p[f"norm.{i}.scale"], p[f"norm.{i}.shift"]) if case.body == "residual" else h
        z = act(linear(z, p[f"hidden.{i}.weight"], p[f"hidden.{i}.bias"]))
        h = h + z if case.body == "residual" else z
    if case.body == "residual":
        h = norm(h, p[f"norm.{case.depth}.scale"], p[f"norm.{case.depth}.shift"])
    return linear(h, p["head.weight"], p["head.bias"])


def orthogonalize(x):
    wide = x.shape[0] <= x.shape[1]
    x = (x if wide else x.T) / ((x * x).sum() ** 0.5 + 1e-7)
    for _ in range(5):
        gram = x @ x.T
        x = 3.4445 * x + (-4.7750 * gram + 2.0315 * gram @ gram) @ x
    return x if wide else x.T


def build_pytorch(case, params, muon_names, x, y, compiled=False, bfloat16=False, exported=False):
    import torch
    import torch.nn.functional as F

    torch._dynamo.reset()
    p = {name: torch.tensor(value) for name, value in params.items()}
    frequencies = p.pop("encoding.frequencies") if has_fixed_features(case) else None
    x, y = torch.tensor(x), torch.tensor(y)
    inputs = encode(torch, case, frequencies, x) if has_fixed_features(case) else x
    y = y.argmax(1) if case.loss == "cross_entropy" else y
    criteria = {"mse": F.mse_loss, "bce": F.binary_cross_entropy_with_logits, "cross_entropy": F.cross_entropy}
    criterion = criteria[case.loss]
    for value in p.values():
        value.requires_grad_()
    adamw = torch.optim.AdamW(
        [v for n, v in p.items() if n not in muon_names], LEARNING_RATE, BETAS, weight_decay=DECAY, fused=True
    )
    velocity = {name: torch.zeros_like(p[name]) for name in muon_names}

    def forward(h):
        with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
            h = h if has_fixed_features(case) else encode(torch, case, p.get("encoding.frequencies"), h)
            return apply_network(
                case,
                p,
                h,
                lambda h, w, b: torch.addmm(b, h, w),
                lambda h, s, b: F.layer_norm(h, (case.width,), s, b),
                F.relu,
                torch.sin,
            ).float()

    def compute_loss(h, target):
        return criterion(forward(h), target)

    def evaluate(x):  # new points, so their features are not precomputed
        return forward(encode(torch, case, frequencies, x) if has_fixed_features(case) else x)

    if exported:
        return None, build_onnx_runtime(evaluate, p, x[: case.batch])
    if compiled:
        compute_loss, evaluate = torch.compile(compute_loss), torch.compile(evaluate)

    def run_step(rows):
        rows = torch.from_numpy(rows)
        compute_loss(inputs.index_select(0, rows), y.index_select(0, rows)).backward()
        adamw.step()
        with torch.no_grad():
            for name, v in velocity.items():
                v.mul_(MOMENTUM).add_(p[name].grad)
                direction = p[name].grad.add(v, alpha=MOMENTUM).to(torch.bfloat16 if bfloat16 else torch.float32)
                p[name].mul_(1 - LEARNING_RATE * DECAY).sub_(orthogonalize(direction), alpha=LEARNING_RATE)
        for value in p.values():
            value.grad = None

    def train(batches):
        for rows in batches:
            run_step(rows.astype(np.int64))

    def infer():
        with torch.no_grad():
            return evaluate(x[: case.batch]).numpy()

    return train, infer


def build_onnx_runtime(evaluate, params, points):
    """Return an inference function. It uses PyTorch's export, whose fused operators suit ONNX Runtime best."""
    import onnxruntime
    import torch

    for value in params.values():
        value.requires_grad_(False)
    module, file = torch.nn.Module(), io.BytesIO()
    module.forward = evaluate
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module, (points,), file, input_names=["points"], dynamo=False)
    session = onnxruntime.InferenceSession(file.getvalue())
    inputs = {"points": points.numpy()}
    return lambda: session.run(None, inputs)[0]


def build_jax(case, params, muon_names, x, y):
    import jax
    import jax.numpy as jnp

    p = {name: jnp.asarray(value) for name, value in params.items()}
    frequencies = p.pop("encoding.frequencies") if has_fixed_features(case) else None
    x, y = jnp.asarray(x), jnp.asarray(y)
    inputs, points = encode(jnp, case, frequencies, x) if has_fixed_features(case) else x, x[: case.batch]

    def normalize(h, scale, shift):
        return (h - h.mean(1, keepdims=True)) * jax.lax.rsqrt(h.var(1, keepdims=True) + 1e-5) * scale + shift

    def forward(p, h):
        h = h if has_fixed_features(case) else encode(jnp, case, p.get("encoding.frequencies"), h)
        return apply_network(case, p, h, lambda h, w, b: h @ w + b, normalize, jax.nn.relu, jnp.sin)

    def compute_loss(p, h, target):
        out = forward(p, h)
        if case.loss == "cross_entropy":
            return -(jax.nn.log_softmax(out) * target).sum(1).mean()
        return (jax.nn.softplus(out) - out * target).mean() if case.loss == "bce" else jnp.square(out - target).mean()

    @functools.partial(jax.jit, donate_argnums=0)
    def run_step(state, inputs, y, rows):
        p, m, v, t = state
        for name, g in jax.grad(compute_loss)(p, inputs[rows], y[rows]).items():
            if name in muon_names:
                m[name] = MOMENTUM * m[name] + g
                update = orthogonalize(g + MOMENTUM * m[name])
            else:
                m[name], v[name] = BETAS[0] * m[name] + (1 - BETAS[0]) * g, BETAS[1] * v[name] + (1 - BETAS[1]) * g * g
                update = m[name] / (1 - BETAS[0] ** t) / (jnp.sqrt(v[name] / (1 - BETAS[1] ** t)) + 1e-8)
            p[name] = p[name] * (1 - LEARNING_RATE * DECAY) - LEARNING_RATE * update
        return p, m, v, t + 1

    evaluate = jax.jit(lambda p, x: forward(p, encode(jnp, case, frequencies, x) if has_fixed_features(case) else x))
    state = p, jax.tree.map(jnp.zeros_like, p), jax.tree.map(jnp.zeros_like, p), jnp.float32(1)

    def train(batches):
        nonlocal state
        for rows in batches:
            state = run_step(state, inputs, y, rows)
        jax.block_until_ready(state)

    return train, lambda: np.asarray(evaluate(state[0], points))
