"""Network endpoints and HTTP."""
