"""The servicer that the bridge calls."""
