"""An event loop with virtual time."""

import asyncio
import selectors


class VirtualLoop(asyncio.SelectorEventLoop):
    """Advances its time to the next timer whenever no callback is ready."""

    def __init__(self):
        self._now = 0.0
        loop = self

        class Selector(selectors.SelectSelector):
            def select(self, timeout=None):
                assert timeout is not None, "Deadlock: all tasks are blocked and no timer is set."
                loop._now += timeout
                return []

        super().__init__(Selector())
        # After months of virtual time, float precision is coarser than the default resolution.
        self._clock_resolution = 1e-6

    def time(self):
        return self._now
