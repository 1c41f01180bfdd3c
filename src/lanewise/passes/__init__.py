"""Analyses and rewrites of the IR that all targets share."""
