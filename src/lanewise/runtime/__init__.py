"""Arrays, places and launches."""
