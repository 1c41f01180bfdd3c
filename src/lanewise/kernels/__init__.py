"""The decorators, and the choice among the compiled forms of a kernel."""
