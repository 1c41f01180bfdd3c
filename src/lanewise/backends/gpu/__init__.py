"""What the back ends of all GPUs have in common: passes, lowerings and overlays."""
