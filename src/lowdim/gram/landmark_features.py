"""Rows in the landmarks' whitened coordinates, and how much of each row those leave out."""

from dataclasses import dataclass, replace

from lowdim.backends import Array, Backend, backend_of
from lowdim.blocks.job import spans
from lowdim.gram.whitening import Whitening

# A triangular basis is applied in panels of columns that skip its zeros. Four of them take 5/8 of
# the full product's operations, and the first alone 1/16. Narrower ones than this would be slow.
_PANELS = 4
_NARROWEST_PANEL = 32
#: How many `Features.figures` gives for each row.
FIGURES = 3
#: The place of the diagonal entry among them.
DIAGONAL = 1


@dataclass(frozen=True)
class Features:
    """f(x) = Z' k(landmarks, x), for which f(x)' diag(signs) f(y) is the Nystrom kernel."""

    #: The columns of Z in groups, each without the rows of zeros at its foot.
    panels: tuple[Array, ...]
    #: None if all are positive.
    signs: Array | None
    #: Each landmark's share in their mean.
    weights: Array
    #: The kernel between that mean and each landmark, if the mean is the origin.
    origin: Array | None

    @classmethod
    def of(cls, whitening: Whitening, *, is_definite: bool) -> "Features":
        """A definite kernel has a triangular basis."""
        basis = whitening.uncentred
        backend, width = backend_of(basis), basis.shape[1]
        longest = max(-(-width // _PANELS), _NARROWEST_PANEL) if is_definite else width
        *first, last = spans(width, longest)
        panels = [backend.copy(basis[: span.stop, span]) for span in first]
        panels.append(backend.copy(basis[:, last]))
        signs = None if is_definite else whitening.signs
        return cls(tuple(panels), signs, whitening.weights, whitening.origin)

    def first_few(self) -> "Features":
        """Of a definite kernel: they cost little, and their defects are bounds on the true ones."""
        return replace(self, panels=self.panels[:1])

    def row_means(self, backend: Backend, columns: Array) -> Array:
        """The kernel between some rows and the landmarks' mean, in float64."""
        return backend.cast(columns @ backend.cast(self.weights, backend.precision_of(columns)))

    def of_rows(self, backend: Backend, columns: Array, means: Array) -> Array:
        """In float64, given the rows' kernel with the landmarks, and its `row_means`."""
        used = self.panels[-1].shape[0]
        if self.origin is None:
            columns = backend.cast(columns[:, :used])
        else:
            origin = self.origin - self.origin @ self.weights
            columns = backend.shift(columns[:, :used], origin[:used], "float64")
            columns -= means[:, None]
        parts = [columns[:, : panel.shape[0]] @ panel for panel in self.panels]
        del columns
        return backend.xp.concat(parts, axis=1) if len(parts) > 1 else parts[0]

    def figures(self, backend: Backend, features: Array, means: Array, diagonal: Array) -> Array:
        """For each row, three sizes that tell where errors may gather.

        Its defect is the gap between the true kernel and Nystrom's on the diagonal. Its diagonal
        entry finds outliers. Its mean entry finds the few rows that a narrow kernel reaches from
        the landmarks.
        """
        xp = backend.xp
        if self.origin is not None:
            diagonal = diagonal - 2 * means + self.origin @ self.weights
        defects = self.defects(backend, features, diagonal)
        return xp.stack([defects, abs(diagonal), abs(means)], axis=1)

    def defects(self, backend: Backend, features: Array, diagonal: Array) -> Array:
        """Given the diagonal entries about the origin."""
        if self.signs is None:
            return abs(diagonal - backend.row_squares(features))
        return abs(diagonal - (features * features) @ self.signs)
