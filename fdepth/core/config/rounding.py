"""Rounding of computed hyperparameters."""


def round_significant(value: float) -> float:
    """Round to two significant digits, which are easy to type again and the same on every machine."""
    return float(f"{value:.2g}")
