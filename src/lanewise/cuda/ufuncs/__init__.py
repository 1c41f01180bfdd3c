"""`vectorize` and `guvectorize`: kernels that call a function at each position of its operands."""
