"""Transcript parsing of rare and malformed events that real agents cannot emit on demand."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rota_runner.agents import FailureKind
from rota_runner.agents.claude import ClaudeTranscript
from rota_runner.agents.codex import CodexTranscript
from rota_runner.agents.conversation import ConversationState
from rota_runner.agents.event_stream import JsonObject
from rota_runner.agents.silent_replies import is_silent_reply
from rota_runner.rules.outcomes import has_reached_model

NOW_MS = 1_800_000_000_000
INIT_EVENT = {"type": "system", "subtype": "init", "session_id": "a"}


def replay_events(events, transcript):
    for event in events:
        transcript.handle_event(JsonObject(event))
    return transcript.build_result(0, b"", NOW_MS)


def replay_claude_events(*events, state=""):
    return replay_events(events, ClaudeTranscript(ConversationState.load(state, "claude")))


def build_result_event(total_usd, **extra_fields):
    return {
        "type": "result",
        "subtype": "success",
        "result": "ok",
        "total_cost_usd": total_usd,
        **extra_fields,
    }


def test_decreased_total_has_unknown_cost_and_is_not_charged_twice():
    state, costs = "", []
    for total_usd in 0.10, 0.25, 0.05, 0.30:
        result = replay_claude_events(INIT_EVENT, build_result_event(total_usd), state=state)
        state = result.state
        costs.append(result.cost_usd)
    assert costs == [0.10, 0.15, None, 0.05]


def test_new_conversation_resets_cost_baseline():
    state = replay_claude_events(INIT_EVENT, build_result_event(5)).state
    assert (
        replay_claude_events(
            INIT_EVENT | {"session_id": "b"}, build_result_event(0.1), state=state
        ).cost_usd
        == 0.1
    )


def test_crash_reporting_zero_has_unknown_cost():
    assert (
        replay_claude_events(
            INIT_EVENT, build_result_event(0, subtype="error_during_execution")
        ).cost_usd
        is None
    )


def test_state_of_other_agent_kind_is_not_resumed():
    assert (
        ConversationState.load(
            replay_claude_events(INIT_EVENT, build_result_event(1)).state, "codex"
        )
        == ConversationState()
    )


def test_option_like_conversation_id_is_discarded():
    assert (
        replay_claude_events(INIT_EVENT | {"session_id": "--help"}, build_result_event(1)).state
        == ""
    )


def test_rate_limit_with_overage_is_not_quota_failure():
    info = {"status": "rejected", "resetsAt": NOW_MS // 1000 + 60, "isUsingOverage": True}
    limit = {"type": "rate_limit_event", "rate_limit_info": info}
    failure = replay_claude_events(
        INIT_EVENT, limit, build_result_event(1, is_error=True, result="Overloaded")
    ).failure
    assert failure.kind is FailureKind.OTHER


def test_claude_usage_limit_retry_stops_turn():
    transcript = ClaudeTranscript(ConversationState())
    limit = {"resets_at": NOW_MS // 1000 + 3600}
    result = replay_events(
        [{"type": "system", "subtype": "api_retry", "usage_limit": limit}], transcript
    )
    assert transcript.should_stop
    assert (result.failure.kind, result.failure.resets_at_ms) == ("quota", NOW_MS + 3_600_000)


def test_quota_failure_after_assistant_event_counts_as_model_call():
    retry_event = {"type": "system", "subtype": "api_retry", "usage_limit": {"resets_at": 1}}
    assert not has_reached_model(replay_claude_events(INIT_EVENT, retry_event))
    assert has_reached_model(
        replay_claude_events(INIT_EVENT, {"type": "assistant", "message": {}}, retry_event)
    )


def test_recovered_codex_error_is_not_failure():
    events = [{"type": "error", "message": "429 Too Many Requests"}, {"type": "turn.completed"}]
    assert replay_events(events, CodexTranscript(ConversationState())).failure is None


EVENT_TYPES = ["system", "assistant", "result", "rate_limit_event", "error", "thread.started"]
EVENT_TYPES += ["item.completed", "turn.completed", "turn.failed"]
STRING_VALUES = ["init", "success", "api_retry", "agent_message", "rejected", "rate_limit", "a"]
EVENT_KEYS = ["subtype", "session_id", "thread_id", "result", "errors", "error", "is_error", "item"]
EVENT_KEYS += ["total_cost_usd", "usage", "input_tokens", "permission_denials", "tool_name", "type"]
EVENT_KEYS += [
    "rate_limit_info",
    "status",
    "resetsAt",
    "usage_limit",
    "resets_at",
    "text",
    "message",
]
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(STRING_VALUES),
    lambda children: (
        st.lists(children, max_size=2)
        | st.dictionaries(st.sampled_from(EVENT_KEYS), children, max_size=3)
    ),
    max_leaves=4,
)
EVENTS = st.builds(
    lambda kind, fields: fields | {"type": kind},
    st.sampled_from(EVENT_TYPES),
    st.dictionaries(st.sampled_from(EVENT_KEYS), VALUES, max_size=6),
)


@pytest.mark.parametrize("transcript", [ClaudeTranscript, CodexTranscript])
@settings(deadline=None)
@given(events=st.lists(EVENTS, max_size=5))
def test_arbitrary_events_yield_valid_result(transcript, events):
    result = replay_events(events, transcript(ConversationState("a", 0.5)))
    assert result.cost_usd is None or 0 <= result.cost_usd < float("inf")
    assert result.usage is None or min(result.usage.input_tokens, result.usage.output_tokens) >= 0
    assert not (result.failure and is_silent_reply(result.reply))
