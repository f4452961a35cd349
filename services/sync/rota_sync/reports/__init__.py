"""Read models that are computed on request and never stored: agenda, health, brief and runs."""
