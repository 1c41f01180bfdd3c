"""Lanewise inside other frameworks. Each module imports its own, and is imported only on use."""
