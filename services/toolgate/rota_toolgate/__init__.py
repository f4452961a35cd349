"""The toolgate: serves one socket per session, which is a cage's only interface to Rota."""
