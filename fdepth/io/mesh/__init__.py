"""Mesh files. Each format's `read_<format>(name, data)` returns the vertices and triangles without repair.

Third-party readers each misread or crash on some valid files; docs/meshes.md lists the cases.
Triangle order determines which points are sampled, so changing it changes results.
"""
