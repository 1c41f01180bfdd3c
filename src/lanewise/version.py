"""The version of Lanewise."""

__version__ = "0.1.0"
