"""Writes the source of a tile kernel for a dispatch and its schedule."""
