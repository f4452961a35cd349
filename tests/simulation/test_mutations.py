"""Verifies, without running a seed, that each mutation still matches the code that it targets."""

import builtins
import dis
from types import CodeType

import pytest

from tests.simulation.mutations import MUTATIONS, compile_mutation


def list_global_names(code):
    """Return the global names that `code` and its nested code objects read."""
    names = {op.argval for op in dis.get_instructions(code) if op.opname == "LOAD_GLOBAL"}
    nested_code = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return names.union(*map(list_global_names, nested_code))


@pytest.mark.parametrize("name", MUTATIONS)
def test_mutation_applies_to_current_source(name):
    function, mutated_code = compile_mutation(name)
    assert mutated_code.co_freevars == function.__code__.co_freevars
    # A replacement that uses a renamed local variable would compile it as a global.
    assert (
        list_global_names(mutated_code) - function.__globals__.keys() - set(dir(builtins)) == set()
    )
