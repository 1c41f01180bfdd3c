"""Works out how kernels and fused functions are called with no Python, for any back end."""
