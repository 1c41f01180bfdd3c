"""Runs a function on stand-ins for its arrays, and notes all that it reads."""
