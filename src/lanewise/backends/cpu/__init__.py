"""This machine's processor, with SIMD lanes as threads and all of its cores."""
