"""The declarations of all ops. How each is lowered is up to the back ends."""
