"""Which thread and register holds which element. This package works on integers only."""
