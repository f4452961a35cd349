"""Reads a jobs directory inside the cage, because git configuration can execute any command."""

from rota.errors import RotaError
from rota_runner.cages import Cage
from rota_runner.rules.check_output import describe_exit
from rota_runner.triggers.job_cards.rules import JobCard, should_card_wake

# Only the oldest cards are read; later cards are read as those are deleted.
MAX_CARDS = 500
# The front matter comes first, and its two fields are short.
MAX_CARD_BYTES = 16 * 1024
MAX_LISTING_BYTES = 4 * 1024 * 1024
TIMEOUT_S = 60

_RUN_IN_DIRECTORY = 'cd -- "./$1" 2>/dev/null || exit 0; shift; exec "$@"'
# The git commands used here start no hook, filter or monitor, which protects uncaged sessions.
_GIT = "git", "-c", "core.fsmonitor=false", "-c", "protocol.allow=never"


class JobCardReader:
    """Lists job cards, and caches the `should_wake` value of each by blob hash."""

    def __init__(self) -> None:
        self._wakes_by_hash: dict[str, bool] = {}

    async def read(self, cage: Cage, directory: str) -> dict[str, JobCard]:
        """Return the cards by path relative to `directory`. If it is empty, one command runs."""

        async def run_command(*argv: str) -> str:
            wrapped_argv = ["/bin/sh", "-c", _RUN_IN_DIRECTORY, "sh", directory, *argv]
            completed = await cage.run(
                wrapped_argv,
                timeout_s=TIMEOUT_S,
                max_stdout_bytes=MAX_LISTING_BYTES,
                redact_stdout=False,
            )
            if completed.exit_code:
                raise RotaError(f"{argv[0]} {describe_exit(completed)}")
            return completed.stdout.decode(errors="replace")

        listing = await run_command("find", ".", "-type", "f", "-name", "*.job.card", "-print0")
        paths = (path.removeprefix("./") for path in listing.split("\0")[:-1])
        names = sorted(name for name in paths if "\ufffd" not in name)[:MAX_CARDS]
        if not names:
            return {}
        hashes = (await run_command(*_GIT, "hash-object", "--no-filters", "--", *names)).split()
        tree = await run_command(*_GIT, "ls-tree", "-r", "-z", "HEAD", ".")
        entries = (entry.partition("\t") for entry in tree.split("\0"))
        committed_hashes = {path: metadata.rpartition(" ")[2] for metadata, _, path in entries}
        cards = {}
        for name, blob_hash in zip(names, hashes, strict=False):
            is_committed = committed_hashes.get(name) == blob_hash
            if is_committed and blob_hash not in self._wakes_by_hash:
                text = await run_command("head", "-c", str(MAX_CARD_BYTES), f"./{name}")
                self._wakes_by_hash[blob_hash] = should_card_wake(text)
            cards[name] = JobCard(
                blob_hash, is_committed, self._wakes_by_hash.get(blob_hash, False)
            )
        self._wakes_by_hash = {
            card.hash: card.should_wake for card in cards.values() if card.is_committed
        }
        return cards
