"""Constants shared by `reaper`, which records process trees, and `trees`, which terminates them."""

from typing import Final

# The environment variable that identifies a process's tree.
MARKER_VARIABLE = "ROTA_TREE"
# The `struct` and `array` type code of one pid in the watchdog's table.
SLOT_TYPE: Final = "i"
