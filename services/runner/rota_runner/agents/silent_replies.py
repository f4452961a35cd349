"""Detects agent replies that request no notification."""

import re

# Rota's own marker, then those that Hermes and OpenClaw prompts ask for, in any Markdown. The
# brackets and underscores are required: "Silent." and "No reply." can be real answers.
_SILENT_REPLY = re.compile(
    r"[\W_]*(?:nothing[ _]to[ _]report|\[silent\\?\]|no\\?_reply|heartbeat\\?_ok)[\W_]*",
    re.IGNORECASE,
)


def is_silent_reply(reply: str) -> bool:
    return len(reply) < 100 and bool(_SILENT_REPLY.fullmatch(reply))
