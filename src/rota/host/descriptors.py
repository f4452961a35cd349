"""The limit on open file descriptors, whose soft default is 1,024 on Linux and 256 on macOS."""

import resource
import sys

# A running child takes up to four descriptors. Commands inherit this limit, and some of them close
# or allocate for every possible descriptor at startup, so it stays moderate. macOS allows no more.
SPAWNING_LIMIT = 10_240
# For a service that starts no commands: 1,000 sessions, each with a socket and 64 connections.
SERVING_LIMIT = SPAWNING_LIMIT if sys.platform == "darwin" else 131_072


def raise_descriptor_limit(limit: int) -> None:
    """Raise the soft limit to `limit`, or to the hard limit if that is lower. Never lower it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < limit:
        resource.setrlimit(resource.RLIMIT_NOFILE, (limit if hard < 0 else min(hard, limit), hard))
