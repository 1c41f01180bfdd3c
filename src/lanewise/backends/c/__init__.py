"""Writes an export as C. A back end adds the part that loads and runs its kernels."""
