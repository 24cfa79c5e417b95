"""Classical inpainting in any dimension: the smoothest fill that is consistent with the surrounding data."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import ndimage, sparse
from scipy.sparse import linalg

from ...arrays import Array

MAX_DIRECT_UNKNOWNS = 150_000  # in 2D; above this, or in 3D, a factorization needs too much memory
MAX_CG_ITERATIONS = 600
RIDGE = 1e-12  # a hole with no adjacent data is filled with the mean


class InpaintingSolver:
    """Solves for the unknown samples within `margin` of the flat indices `query`, with a free boundary beyond that.

    `known` is a mask of the lattice, `spacing` is per axis, and `get_values` maps flat indices to [N, channels].
    """

    def __init__(
        self, known: Array, query: Array, margin: Array, spacing: Sequence[float], get_values: Callable[[Array], Array]
    ) -> None:
        region = np.zeros(known.shape, bool)
        region.flat[query] = True
        region = ndimage.maximum_filter(region, 2 * margin + 1)
        nodes = np.flatnonzero(region)
        is_known = known.ravel()[nodes]
        self.unknown_indices, self.is_planar = nodes[~is_known], known.ndim <= 2
        self.known_values = get_values(nodes[is_known] if is_known.any() else np.flatnonzero(known))
        self.mean = self.known_values.mean(axis=0, dtype=np.float64)
        offsets = np.zeros((len(nodes), len(self.mean)))
        offsets[is_known] = (self.known_values - self.mean)[: np.count_nonzero(is_known)]
        laplacian = _build_laplacian(region, nodes, spacing)
        self.free_rows, self.is_free, self.forcing = laplacian[~is_known], ~is_known, laplacian @ offsets

    def solve_biharmonic(self) -> Callable[[Array], Array]:
        """Minimize curvature, as in Damelin and Hoang (2018) and scikit-image."""
        return self._solve(self.free_rows @ self.free_rows.T, -self.free_rows @ self.forcing)

    def solve_harmonic(self) -> Callable[[Array], Array]:
        """Minimize the gradient, which is less sensitive to noise."""
        return self._solve(self.free_rows[:, self.is_free], -self.forcing[self.is_free])

    def _solve(self, matrix: sparse.csr_array, rhs: Array) -> Callable[[Array], Array]:
        matrix = matrix + RIDGE * sparse.eye_array(len(rhs))
        if self.is_planar and len(rhs) <= MAX_DIRECT_UNKNOWNS:
            solution = linalg.splu(matrix.tocsc()).solve(rhs)
        else:
            solution = np.column_stack([linalg.cg(matrix, b, rtol=1e-6, maxiter=MAX_CG_ITERATIONS)[0] for b in rhs.T])
        filled = (solution + self.mean).clip(self.known_values.min(axis=0), self.known_values.max(axis=0))
        return lambda samples: filled[np.searchsorted(self.unknown_indices, samples)]


def _build_laplacian(region: Array, nodes: Array, spacing: Sequence[float]) -> sparse.csr_array:
    """Return the Laplacian of the graph that connects each sample of `region` to its neighbours in `region`."""
    adjacency = sparse.csr_array((len(nodes), len(nodes)))
    for axis, indices in enumerate(np.unravel_index(nodes, region.shape)):
        stride = region.strides[axis] // region.itemsize
        first = np.flatnonzero(indices + 1 < region.shape[axis])
        first = first[region.ravel()[nodes[first] + stride]]
        second = np.searchsorted(nodes, nodes[first] + stride)
        weights = np.full(len(first), (min(spacing) / spacing[axis]) ** 2)
        adjacency = adjacency + sparse.csr_array((weights, (first, second)), shape=adjacency.shape)
    adjacency = adjacency + adjacency.T
    return (sparse.diags_array(adjacency.sum(axis=1)) - adjacency).tocsr()
