"""The commands, each imported only when it is run. `rota.cli.command_registry` lists them."""
