"""Turns the ops of tile kernels into thread code. It first plans, and then emits."""
