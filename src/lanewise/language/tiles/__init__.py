"""The builtins of tile kernels. They check shapes and types, and emit ops of the tile dialect."""
