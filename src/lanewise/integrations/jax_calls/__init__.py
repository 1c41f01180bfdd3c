"""Runs kernels and fused functions inside programs that JAX compiles, through XLA's FFI."""
