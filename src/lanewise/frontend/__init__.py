"""Python functions to typed IR, in one walk that runs whatever is known at compile time."""
