"""Rota's entry types, which Scala replicates and ignores. Each has one authorized author."""

from rota.model import Author

POLICY = "rota.policy"
APPROVAL = "rota.approval"
DECISION = "rota.decision"
DISMISSAL = "rota.dismissal"
RUN_REQUEST = "rota.order"
REQUEST = "rota.request"
# A change by the owner that requires the owner's confirmation.
OWNER_REQUEST = "rota.request.own"
INCIDENT = "rota.episode"
# Lists the entries of an earlier calendar that this calendar includes.
ORIGIN = "rota.origin"

AUTHORIZED_AUTHOR = {
    POLICY: Author.OWNER,
    APPROVAL: Author.OWNER,
    DECISION: Author.OWNER,
    DISMISSAL: Author.OWNER,
    RUN_REQUEST: Author.OWNER,
    ORIGIN: Author.OWNER,
    OWNER_REQUEST: Author.OWNER,
    REQUEST: Author.SESSION,
    INCIDENT: Author.SESSION,
}
