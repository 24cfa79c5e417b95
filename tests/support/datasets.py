"""Datasets used by the tests of several modules."""

import numpy as np
import pandas as pd
import trimesh

from fdepth.io.mesh.mesh import Mesh
from support.common import TINY_OPTIONS


def make_box(corner=(0, 0, 0), sides=1, inverted=False, lid=True):
    cube = trimesh.creation.box()
    faces = np.array(cube.faces if lid else cube.faces[cube.face_normals[:, 2] < 0.5])
    return Mesh((cube.vertices + 0.5) * sides + corner, faces[:, ::-1] if inverted else faces)


SMALL_OPTIONS = TINY_OPTIONS | {"sigma": 0.1, "steps": 100}


def make_house_table(rows, seed=0):
    rng = np.random.default_rng(seed)
    area, age, town = rng.uniform(50, 200, rows), rng.uniform(0, 90, rows), rng.choice(["Ayr", "Bath", "Ely"], rows)
    price = 3 * area - age + 100 * (town == "Bath") + rng.normal(0, 20, rows)
    return pd.DataFrame({"area": area, "age": age, "town": town, "price": price})
