"""Samples on a regular grid: signals, images and fields."""
