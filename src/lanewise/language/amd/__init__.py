"""AMD's own instructions, as builtins."""
