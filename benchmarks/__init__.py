"""Lanewise against its peers, in one run. docs/performance.md gives the method of each figure."""
