"""Solids, from meshes or formulas, and the surfaces of their fits."""
