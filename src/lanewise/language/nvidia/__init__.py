"""The builtins of `lanewise.nvgpu`. They work out addresses and bit fields from typed values."""
