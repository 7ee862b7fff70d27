"""Prototypes that stand for the rows nearest to them: k-means and self-organizing maps."""
