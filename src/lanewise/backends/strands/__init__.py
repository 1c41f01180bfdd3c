"""Runs blocks as loops over SIMD strands, on any processor that LLVM generates code for."""
