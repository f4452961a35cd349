"""Click binds commands and parameters by name, which mypy does not check."""

import inspect

import click

from rota.cli.main import _LazyCommandGroup


def iterate_commands(group):
    for name in group.list_commands(None):
        command = group.get_command(None, name)
        assert command.name == name
        yield command
        if isinstance(command, click.Group):
            yield from iterate_commands(command)


def test_callback_signature_matches_command_parameters():
    for command in iterate_commands(_LazyCommandGroup()):
        arguments = {parameter.name: None for parameter in command.params if parameter.expose_value}
        # `click.pass_context` wraps a callback, and passes the context first.
        context = [None] if hasattr(command.callback, "__wrapped__") else []
        inspect.signature(command.callback).bind(*context, **arguments)
