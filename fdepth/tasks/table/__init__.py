"""Tabular tasks: column parsing, feature transforms, splits and predictions."""
