"""The write path: plans changes, checks permissions, signs entries and builds the response."""
