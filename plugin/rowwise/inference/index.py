"""An approximate index of items' vectors, which finds the highest dot products with FAISS."""

import math
from collections.abc import Sequence

import numpy as np

from rowwise.arrays import Array
from rowwise.inference.options import BadOption

_LENGTH = 10
_WANTED_RECALL = 0.975
_SAMPLES_A_CLUSTER = 40
_FEWEST_PROBES = 8
"""So few clusters take no noticeable time, and give a margin over the sample's recall."""


class ApproximateIndex:
    """Groups the items into clusters, and scores only those of a query's most promising clusters.

    Half of the sample queries choose how many clusters that is, and the other half measure
    `recall`.
    """

    def __init__(self, items: Array, queries: Array, seen: Sequence[Array]) -> None:
        """Build the index. `seen` has, for each sample query, the positions that it leaves out."""
        try:
            import faiss
            from faiss.contrib.ivf_tools import add_preassigned
        except ModuleNotFoundError:
            detail = 'An approximate list needs FAISS. Install it with: pip install ".[index]"'
            raise BadOption(("approximate",), detail) from None
        self._faiss, width = faiss, items.shape[1]
        self._clusters = max(1, min(4 * math.isqrt(len(items)), len(items) // _SAMPLES_A_CLUSTER))
        means = faiss.Kmeans(
            width,
            self._clusters,
            niter=10,
            min_points_per_centroid=1,
            max_points_per_centroid=_SAMPLES_A_CLUSTER,
        )
        means.train(items)
        # An item joins its nearest centroid, but a query ranks the centroids by their products.
        centroids = faiss.IndexFlatIP(width)
        centroids.add(means.centroids)
        self._index = faiss.IndexIVFFlat(
            centroids, width, self._clusters, faiss.METRIC_INNER_PRODUCT
        )
        add_preassigned(self._index, items, means.assign(items)[1])
        self.nbytes = items.nbytes + 8 * len(items)
        samples = [
            (query, own, self._search(query, _LENGTH, own, self._clusters)[0])
            for query, own in zip(queries, seen, strict=True)
        ]
        self._probes = min(self._clusters, _FEWEST_PROBES)
        while self._probes < self._clusters and self._recall_of(samples[::2]) < _WANTED_RECALL:
            self._probes = min(self._clusters, math.ceil(1.25 * self._probes))
        self.recall = self._recall_of(samples[1::2])
        """The share of the exact top ten that the index finds."""

    def search(self, query: Array, k: int, seen: Array) -> tuple[Array, Array]:
        """Return the positions and scores of about the k best items that are not in `seen`."""
        probes = self._probes
        while (
            len((found := self._search(query, k, seen, probes))[0]) < k and probes < self._clusters
        ):
            probes *= 4  # Those clusters had too few items.
        return found

    def _search(self, query: Array, k: int, seen: Array, probes: int) -> tuple[Array, Array]:
        count = min(k + len(seen), self._index.ntotal)
        options = self._faiss.SearchParametersIVF()
        options.nprobe = probes
        (scores,), (positions,) = self._index.search(query[None], count, params=options)
        unwanted = {-1, *seen.tolist()}  # FAISS pads a short list with -1.
        kept = [at for at, position in enumerate(positions.tolist()) if position not in unwanted][
            :k
        ]
        return positions[kept], scores[kept]

    def _recall_of(self, samples: Sequence[tuple[Array, Array, Array]]) -> float:
        found = sum(
            np.isin(exact, self.search(query, _LENGTH, seen)[0]).sum()
            for query, seen, exact in samples
        )
        wanted = sum(len(exact) for *_, exact in samples)
        return float(found / wanted) if wanted else 1.0
