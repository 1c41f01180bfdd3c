"""`lanewise.fuse`: array code is traced to a graph, split into dispatches, and written as tiles."""
