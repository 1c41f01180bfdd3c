"""`lanewise.autotune`: times the candidates for a kernel's constants and options."""
