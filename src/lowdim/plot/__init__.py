"""Pictures of results. Each function takes `ax=` and returns the Axes."""

from lowdim.plot.scatter import embedding

__all__ = ["embedding"]
