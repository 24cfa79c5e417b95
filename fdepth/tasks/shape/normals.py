"""The local geometry of a point cloud: neighbourhoods, normals, their orientation, and the winding number."""

from functools import cached_property

import numpy as np

from ...arrays import Array
from ...io.mesh.mesh import label_components
from ..base import make_data_rng, subsample_indices

NEIGHBOUR_COUNT = 16  # including the point itself
MAX_THICKNESS, MIN_ASPECT_RATIO = 0.33, 0.3  # of a flat neighbourhood: ratios of consecutive principal deviations
MIN_SUBSET_SIZE, PROBE_COUNT = 200, 2048
OUTLIER_RATIO, MIN_OUTLIER_THICKNESS = 4, 0.5  # see `find_outliers`
MAX_WINDING_POINTS = 1 << 14
MAX_CONFLICT_FRACTION = 1e-4  # of neighbour pairs; with more, the signs of a file's normals are checked


def compute_dot(first: Array, second: Array) -> Array:
    return np.einsum("...i,...i->...", first, second)


def normalize_vectors(vectors: Array) -> Array:
    return vectors / np.sqrt(compute_dot(vectors, vectors)).clip(1e-30)[..., None]


class Neighbourhoods:
    """The nearest neighbours of each of `points`, which must be distinct and in random order."""

    def __init__(self, points: Array) -> None:
        from scipy.spatial import KDTree

        self.points, self.tree = points, KDTree(points, balanced_tree=False)

    @cached_property
    def indices(self) -> Array:
        indices, order = np.empty((len(self.points), NEIGHBOUR_COUNT), np.int32), self.tree.indices
        indices[order] = self.tree.query(self.points[order], NEIGHBOUR_COUNT)[1]  # the tree's order is cache-friendly
        return indices

    @cached_property
    def offsets(self) -> Array:
        """The vector from each point to each of its neighbours, [N, NEIGHBOUR_COUNT, 3]."""
        return (self.points[self.indices] - self.points[:, None]).astype(np.float32)

    @cached_property
    def areas(self) -> Array:
        """The surface area that each point represents."""
        radii = self.points[self.indices[:, -1]] - self.points
        return np.pi * compute_dot(radii, radii) / (NEIGHBOUR_COUNT - 1)

    def fit_planes(self, points: Array) -> tuple[Array, Array]:
        """Return the ascending principal deviations of the neighbours of `points`, and the axis of the smallest."""
        neighbours = self.points[self.tree.query(points, NEIGHBOUR_COUNT)[1]]
        neighbours -= neighbours.mean(axis=1, keepdims=True)
        variances, axes = np.linalg.eigh(neighbours.mT @ neighbours)
        return np.sqrt(variances.clip(1e-30)), axes[..., 0]

    @cached_property
    def aspect_ratios(self) -> Array:
        """The median thickness over width, and width over length, of the neighbourhoods."""
        deviations = self.fit_planes(self.points[:PROBE_COUNT])[0]
        return np.median(deviations[:, :2] / deviations[:, 1:], axis=0)

    @property
    def thickness(self) -> float:
        """The median thickness over width, or 1 if the neighbourhoods are lines, as along the rows of a scan."""
        return float(self.aspect_ratios[0]) if self.aspect_ratios[1] > MIN_ASPECT_RATIO else 1.0

    @cached_property
    def flat_subset(self) -> Neighbourhoods:
        """The largest subset whose neighbourhoods are much wider than the noise, or else the flattest one."""
        count = len(self.points) // 2
        if self.thickness < MAX_THICKNESS or count < MIN_SUBSET_SIZE:
            return self
        return min(self, Neighbourhoods(self.points[:count]).flat_subset, key=lambda subset: subset.thickness)

    def find_outliers(self) -> Array:
        """Return a mask of the points that are far sparser than most, unless they lie on a sparse part of the surface.

        There, a point's neighbours are about as sparse as it is, and their neighbourhoods are flat.
        """
        is_outlier = self.areas > OUTLIER_RATIO**2 * np.median(self.areas)
        neighbours = self.indices[is_outlier]
        distinct, inverse = np.unique(neighbours, return_inverse=True)
        deviations = self.fit_planes(self.points[distinct])[0]
        is_thick = np.median((deviations[:, 0] / deviations[:, 1])[inverse], axis=1) > MIN_OUTLIER_THICKNESS
        is_sparser = self.areas[is_outlier] > OUTLIER_RATIO**2 * np.median(self.areas[neighbours], axis=1)
        is_outlier[is_outlier] = is_thick | is_sparser
        return is_outlier

    def compute_winding_numbers(self, normals: Array, queries: Array) -> Array:
        """Return the generalized winding number (Barill et al., 2018): 1 inside a closed surface, and 0 outside."""
        import igl

        subset = self._winding_subset
        return igl.fast_winding_number(subset.points, normals[: len(subset.points)], subset.areas, queries, 1)

    @cached_property
    def _winding_subset(self) -> Neighbourhoods:
        return Neighbourhoods(self.points[:MAX_WINDING_POINTS])

    def measure_openness(self, normals: Array) -> float:
        """Return the ratio of ambiguous to interior winding numbers at random points: over 1 for an open sheet."""
        queries = make_data_rng().uniform(self.tree.mins, self.tree.maxes, (PROBE_COUNT, 3))
        numbers = self.compute_winding_numbers(normals, queries)
        ambiguous_count = np.count_nonzero(np.abs(numbers - numbers.round().clip(0)) > 0.25)
        return (2 + ambiguous_count) / (1 + np.count_nonzero(numbers > 0.75))


def compute_outward_normals(cloud: Neighbourhoods, provided: Array) -> Array:
    """Return unit normals that point outwards. Those of `provided` are kept, except where they are zero."""
    is_missing, subset = ~provided.any(axis=1), cloud.flat_subset
    if is_missing.mean() > 0.5:
        normals = _orient_normals(subset, subset.fit_planes(subset.points)[1])
        if subset is cloud:
            return normals
        return normalize_vectors(normals[subset.tree.query(cloud.points, 3)[1]].sum(axis=1))
    normals = normalize_vectors(provided)
    normals[is_missing] = subset.fit_planes(cloud.points[is_missing])[1]
    normals *= np.sign(_compute_volumes(cloud, normals, np.zeros(len(normals), int))[0]) or 1
    if (_compute_agreement(cloud, normals) < -0.9).mean() <= MAX_CONFLICT_FRACTION:
        return normals
    return min(normals, _orient_normals(cloud, normals), key=cloud.measure_openness)


def _compute_agreement(cloud: Neighbourhoods, normals: Array) -> Array:
    """Return the cosine between each normal and each neighbour's, mirrored in the plane that bisects the two points.

    It is 1 for a consistent pair on a plane, on a sphere, and across a sharp edge or a thin wall (Xie et al., 2003).
    """
    own, others = normals[:, None].astype(np.float32), normals.astype(np.float32)[cloud.indices[:, 1:]]
    directions = normalize_vectors(cloud.offsets[:, 1:])
    return compute_dot(own, others) - 2 * compute_dot(own, directions) * compute_dot(others, directions)


def _compute_volumes(cloud: Neighbourhoods, normals: Array, body: Array) -> Array:
    """Return the signed volume of each `body` about its centroid, by the divergence theorem."""
    centroids = np.stack([np.bincount(body, cloud.areas * axis) for axis in cloud.points.T], axis=1)
    centroids /= np.bincount(body, cloud.areas)[:, None]
    return np.bincount(body, cloud.areas * compute_dot(cloud.points - centroids[body], normals)) / 3


def _orient_normals(cloud: Neighbourhoods, normals: Array) -> Array:
    """Flip `normals` to agree with their neighbours, and to point out of each connected body and into each cavity.

    Each round joins every patch to the one with which it has the largest total agreement or disagreement. In a
    spanning tree of points, by contrast, one wrong pair flips everything after it.
    """
    from scipy.sparse import csr_array

    count = len(normals)
    rows, signs, body = np.arange(count).repeat(NEIGHBOUR_COUNT - 1), np.ones(count), np.arange(count)
    agreement = _compute_agreement(cloud, normals).ravel().astype(np.float64) ** 3
    votes = csr_array((agreement, (rows, cloud.indices[:, 1:].ravel())), shape=(count, count))
    votes += votes.T
    while votes.nnz:
        patches = np.arange(count)
        best = np.where(np.diff(votes.indptr) > 0, abs(votes).argmax(axis=1), patches)
        # Node i + count is patch i flipped, so each group of patches forms two components, one for each orientation.
        flipped = count * (votes[patches, best] < 0)
        labels = label_components(np.arange(2 * count), np.r_[best + flipped, best + count - flipped], 2 * count)
        flips = np.where(labels[:count] <= labels[count:], 1.0, -1.0)
        group = np.unique(np.minimum(labels[:count], labels[count:]), return_inverse=True)[1]
        signs, body, count = signs * flips[body], group[body], int(group.max()) + 1
        merge = csr_array((flips, (patches, group)))
        votes = (merge.T @ votes @ merge).tocsr()
        votes.setdiag(0)
        votes.eliminate_zeros()
    normals = normals * signs[:, None]
    normals *= np.where(_compute_volumes(cloud, normals, body) < 0, -1, 1)[body, None]
    if count > 1:
        probes = subsample_indices(np.arange(len(body)), PROBE_COUNT)
        outside = cloud.points[probes] + 2 * np.sqrt(cloud.areas[probes, None]) * normals[probes]
        depths = np.bincount(body[probes], cloud.compute_winding_numbers(normals, outside), count)
        normals[np.rint(depths / np.bincount(body[probes], minlength=count).clip(1))[body] % 2 == 1] *= -1
    return normals
