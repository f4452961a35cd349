"""The table of invariants. No module that checks one imports the code under test."""

from functools import partial

from tests.simulation import delivery_invariants, run_invariants
from tests.simulation.field_changes import find_lost_changes

CHECKS_BY_INVARIANT = {
    "once": run_invariants.check_at_most_once,
    "outcome": run_invariants.check_outcomes,
    "reason": run_invariants.check_skip_reasons,
    "unchanged": partial(run_invariants.check_baselines, detect_lost_changes=False),
    "lost change": partial(run_invariants.check_baselines, detect_lost_changes=True),
    "caps": run_invariants.check_caps,
    "permitted": run_invariants.check_run_conditions,
    "notified": delivery_invariants.check_change_notices,
    "replies": delivery_invariants.check_replies,
    "writes": delivery_invariants.check_writes,
    "fields": lambda observed: find_lost_changes(observed.history, observed.session),
    "replicas": delivery_invariants.check_replicas,
}


def find_violations(observed):
    """Return an (invariant, message) pair for each violation in the session `observed`."""
    return [
        (invariant, message)
        for invariant, check in CHECKS_BY_INVARIANT.items()
        for message in check(observed)
    ]
