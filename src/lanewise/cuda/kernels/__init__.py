"""The kernels that numba ships, under its paths."""
