"""Rate limiting, backoff and event helpers."""
