"""Volumes, stacks and animations."""
