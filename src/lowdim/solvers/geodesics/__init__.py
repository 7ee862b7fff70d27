"""Distances along a graph of neighbours. All of this runs on the host."""
