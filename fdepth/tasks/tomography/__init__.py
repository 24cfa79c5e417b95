"""Sinograms: parallel-beam projections of an image that is not measured directly."""
