"""Kernel functions, products with their matrices, and the routes to their eigenpairs."""
