"""Rota runs AI agents' routines from a signed calendar that the owner and the agent share."""
