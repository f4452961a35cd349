"""Makes the code under test deterministic for one seed, and captures the exceptions it logs."""

import logging
import random
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

from cryptography.exceptions import InvalidTag

from rota.scala import SigningKey
from tests.simulation import disk
from tests.simulation.loop import DAY


class _PlaintextHpkeSuite:
    """Replaces HPKE, whose native randomness cannot be seeded and would change entry ids."""

    def encrypt(self, plaintext, public_key, info):
        return public_key.public_bytes_raw() + info + plaintext

    def decrypt(self, ciphertext, private_key, info):
        label = private_key.public_key().public_bytes_raw() + info
        if not ciphertext.startswith(label):
            raise InvalidTag
        return ciphertext.removeprefix(label)


class _ExceptionLogHandler(logging.Handler):
    """Fails the seed on any exception that a service catches and logs."""

    def __init__(self, scheduler):
        super().__init__()
        self._scheduler = scheduler

    def emit(self, record):
        if (
            record.exc_info
            and self._scheduler.current_process
            and self._scheduler.current_process.is_alive
        ):
            self._scheduler.errors.append(record.exc_info[1])


@contextmanager
def patch_nondeterminism(simulation):
    randbytes = random.Random(simulation.seed).randbytes
    replacements = {
        "os.urandom": randbytes,
        "random._urandom": randbytes,
        "rota.scala.SigningKey.generate": lambda: SigningKey(randbytes(32)),
        "rota_sync.crypto.hpke._SUITE": _PlaintextHpkeSuite(),
        "rota.host.sqlite.StoreConnection": disk.FaultInjectingConnection,
        # At its hourly default, housekeeping would take 90% of a seed's CPU time.
        "rota_runner.app.runner.PRUNE_INTERVAL_S": 6 * DAY / 1000,
        "logging.root.handlers": [_ExceptionLogHandler(simulation.scheduler)],
    }
    with ExitStack() as patches:
        for target, replacement in replacements.items():
            patches.enter_context(patch(target, replacement))
        yield
