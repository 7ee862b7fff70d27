"""The RBF kernel on one to three features as a Fourier series: exact, and linear in the rows."""
