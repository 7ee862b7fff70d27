"""Eigenpairs, moments and linear systems, written against the array API alone."""
