"""Makes a service SIGKILL itself at a named function, with no hook in the product.

Python imports this module when its directory is on PYTHONPATH. On SIGUSR1 it reads the crash point
from the file that CRASH_POINT_FILE names, and deletes the file as an acknowledgement.
"""

import os
import signal
import sys


def install_crash_point(*_):
    path = os.environ["CRASH_POINT_FILE"]
    with open(path) as file:  # noqa: PTH123 - pathlib would slow the start of every process
        phase, name, hit_count = file.read().split()
    target_event, remaining_count = {"before": "call", "after": "return"}[phase], int(hit_count)

    def profile_frame(frame, event, _):
        nonlocal remaining_count
        if (
            event == target_event
            and frame.f_code.co_qualname == name
            and not (remaining_count := remaining_count - 1)
        ):
            os.kill(os.getpid(), signal.SIGKILL)

    sys.setprofile(profile_frame)
    os.unlink(path)  # noqa: PTH108


signal.signal(signal.SIGUSR1, install_crash_point)
