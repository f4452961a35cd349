"""Login links, login storage and request authentication."""
