"""The grid of a self-organizing map. It is on the host."""

import math
from dataclasses import dataclass

import numpy as np

from lowdim.backends import Array, Backend, move
from lowdim.backends.formulas import Distance
from lowdim.blocks.job import spans


@dataclass(frozen=True)
class Grid:
    height: int
    width: int
    hexagonal: bool

    @property
    def positions(self) -> Array:
        """Down and across, for the nodes row by row. Neighbours are 1 apart."""
        down, across = np.divmod(np.arange(self.height * self.width, dtype=float), self.width)
        if self.hexagonal:
            return np.column_stack([down * math.sqrt(3) / 2, across + down % 2 / 2])
        return np.column_stack([down, across])

    @property
    def edges(self) -> Array:
        """Each pair of neighbours, once."""
        nodes = np.arange(self.height * self.width).reshape(self.height, self.width)
        pairs = [(nodes[:, :-1], nodes[:, 1:]), (nodes[:-1], nodes[1:])]
        if self.hexagonal:
            pairs += [(nodes[:-1:2, 1:], nodes[1::2, :-1]), (nodes[1:-1:2, :-1], nodes[2::2, 1:])]
        return np.vstack([np.column_stack([a.ravel(), b.ravel()]) for a, b in pairs])

    def smooth(self, backend: Backend, radius: float, sums: Array) -> Array:
        """Each node's sum over all nodes, weighted by a Gaussian of their distance on the grid."""
        positions, out = move(self.positions, backend), backend.empty(sums.shape)
        everyone, count = backend.pack(positions), sums.shape[0]
        for span in spans(count, 2**17 // count):
            tile = backend.empty((span.stop - span.start, count))
            backend.distance_tile(
                backend.pack(positions[span, :]), everyone, Distance(False, 0.5 / radius**2), tile
            )
            out[span, :] = tile @ sums
        return out

    def mean_gaps(self, weights: Array) -> Array:
        """For each node, the mean distance between its weights and its neighbours'."""
        edges, count = self.edges, len(weights)
        gaps = np.repeat(np.linalg.norm(weights[edges[:, 0]] - weights[edges[:, 1]], axis=1), 2)
        degrees = np.maximum(np.bincount(edges.ravel(), minlength=count), 1)
        return (np.bincount(edges.ravel(), gaps, count) / degrees).reshape(self.height, self.width)
