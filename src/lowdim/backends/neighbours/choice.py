"""The metric that a name and its parameters mean, and the index that suits it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from lowdim.backends import host
from lowdim.backends.neighbours import indexes, metrics
from lowdim.backends.precision import Array

_POWERS = {
    **dict.fromkeys(("euclidean", "l2"), 2.0),
    **dict.fromkeys(("manhattan", "cityblock", "l1"), 1.0),
    **dict.fromkeys(("chebyshev", "infinity"), np.inf),
}
# Beyond this, a tree is slower than comparing all pairs.
_MOST_TREE_FEATURES = 15
# SciPy would estimate these parameters from each tile's own rows.
_REQUIRED = {"seuclidean": "V", "mahalanobis": "VI"}


@dataclass(frozen=True)
class MetricChoice:
    """A metric by its name in SciPy, or a function. Minkowski's has the option "p"."""

    metric: str | Callable[..., float]
    options: dict[str, Any]

    @classmethod
    def of(
        cls, metric: str | Callable[..., float], power: float, options: dict[str, Any] | None
    ) -> "MetricChoice":
        """From the parameters of scikit-learn's neighbour search."""
        options = dict(options or {})
        if callable(metric):
            return cls(metric, options)
        if metric in _POWERS or metric in ("minkowski", "p"):
            power = _POWERS.get(metric, options.pop("p", power))
            weights = {} if options.get("w") is None else {"w": options["w"]}
            options.pop("w", None)
            return cls("minkowski", options | weights | {"p": power})
        from sklearn.neighbors import VALID_METRICS

        if metric not in (known := sorted({*VALID_METRICS["brute"], *VALID_METRICS["ball_tree"]})):
            raise ValueError(
                f"metric={metric!r} is not valid. It must be a function, or one of "
                f"{', '.join(map(repr, known))}."
            )
        if metric == "pyfunc":
            return cls(options.pop("func"), options)
        if metric == "mahalanobis" and "V" in options:
            options.setdefault("VI", np.linalg.inv(options.pop("V")))
        if metric in _REQUIRED and _REQUIRED[metric] not in options:
            raise ValueError(
                f"metric={metric!r} needs metric_params={{{_REQUIRED[metric]!r}: ...}}. See "
                f"scipy.spatial.distance.{metric}."
            )
        return cls(metric, options)

    @property
    def _power(self) -> float | None:
        """Of a Minkowski metric with no weights."""
        is_plain = self.metric == "minkowski" and len(self.options) == 1
        return self.options["p"] if is_plain else None

    def suits_a_tree(self, rows: Array) -> bool:
        if host.is_sparse(rows) or rows.shape[1] > _MOST_TREE_FEATURES:
            return False
        if self.metric == "minkowski":
            return self.options["p"] >= 1
        from sklearn.neighbors import VALID_METRICS

        return callable(self.metric) or self.metric in VALID_METRICS["ball_tree"]

    def tree(self, rows: Array) -> indexes.Tree:
        if self._power:
            return indexes.MinkowskiTree(rows, self._power)
        return indexes.BallTree(rows, self.metric, self.options)

    def scan(self, rows: Array, members: Array | None = None) -> indexes.Scan:
        metric: metrics.Metric
        if self._power == 2 or (self._power == 1 and host.is_sparse(rows)):
            metric = metrics.Expanded(rows, int(self._power))
        elif self._power == 1:
            metric = metrics.CityBlock(rows)
        elif self.metric == "cosine" and not self.options:
            metric = metrics.Cosine(rows)
        elif self.metric == "correlation" and not self.options:
            metric = metrics.Correlation(rows)
        else:
            metric = metrics.General(rows, self.metric, self.options)
        return indexes.Scan(metric, rows.shape[0], members)
