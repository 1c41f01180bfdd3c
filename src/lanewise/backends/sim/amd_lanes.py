"""AMD's moves between the lanes of a wave."""
