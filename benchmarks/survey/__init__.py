"""Shapes drawn from a seed, through every interface, each beside its fastest peer."""
