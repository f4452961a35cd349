"""Request handlers, one module per section of the console. Each module exports `ROUTES`."""
