"""The papers' experiments: the tangent kernel, spectral bias, the sawtooth and the Fibonacci Network."""
