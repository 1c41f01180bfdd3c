"""The builtins of the kernel language.

A builtin is either a macro, which runs in the compiler and emits IR, or a plain function in the
kernel language. Indices in the second sort are trusted: they are neither wrapped nor checked.
"""
