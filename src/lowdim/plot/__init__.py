"""Pictures of results. Each function takes arrays of any device and `ax=`, and returns the Axes."""

from lowdim.plot.regions import decision_regions
from lowdim.plot.scatter import embedding
from lowdim.plot.summaries import scree, u_matrix

__all__ = ["decision_regions", "embedding", "scree", "u_matrix"]
