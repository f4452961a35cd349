"""State persisted between turns: the conversation id and the totals already charged."""

from dataclasses import dataclass, field, replace
from typing import Self

import orjson

from rota_runner.agents.base import TokenUsage
from rota_runner.agents.event_stream import parse_json_object


@dataclass(frozen=True, slots=True)
class ConversationState:
    """Agents report cumulative totals, which can decrease. Only a new maximum is charged."""

    id: str = ""
    cost_usd: float = 0.0
    usage: TokenUsage = field(default_factory=TokenUsage)
    cost_is_stale: bool = False
    """A turn of unrecorded cost followed `cost_usd`, so it is not a valid baseline."""
    model_option: str = ""
    """ACP only, as are the next two: the id of the configuration option for the model."""
    default_model: str = ""
    override_model: str = ""
    """The routine's model that has replaced `default_model`, or empty."""

    @classmethod
    def load(cls, state: str, agent_kind: str) -> Self:
        """Deserialize `state`. State of an agent other than `agent_kind` is treated as empty."""
        fields = parse_json_object(state)[agent_kind]
        usage = TokenUsage(
            input_tokens=fields["usage"].get_count("input_tokens"),
            output_tokens=fields["usage"].get_count("output_tokens"),
            cached_tokens=fields["usage"].get_count("cached_tokens"),
        )
        return cls(
            id=fields.get_text("id"),
            cost_usd=fields.get_number("cost_usd") or 0.0,
            usage=usage,
            cost_is_stale=fields.raw.get("cost_is_stale") is True,
            model_option=fields.get_text("model_option"),
            default_model=fields.get_text("default_model"),
            override_model=fields.get_text("override_model"),
        )

    def dump(self, agent_kind: str) -> str:
        fields = {
            "id": self.id,
            "cost_usd": self.cost_usd,
            "usage": {
                "input_tokens": self.usage.input_tokens,
                "output_tokens": self.usage.output_tokens,
                "cached_tokens": self.usage.cached_tokens,
            },
            "cost_is_stale": self.cost_is_stale,
            "model_option": self.model_option,
            "default_model": self.default_model,
            "override_model": self.override_model,
        }
        return orjson.dumps({agent_kind: fields}).decode() if self.id else ""

    def with_id(self, conversation_id: str) -> Self:
        """Return the state for `conversation_id`. A different id resets the totals."""
        return self if conversation_id in ("", self.id) else type(self)(conversation_id)

    def reset_baseline(self, total_usd: float | None) -> Self:
        """Return the conversation with `total_usd`, if known, as the total before this turn."""
        return self if total_usd is None else replace(self, cost_usd=total_usd, cost_is_stale=False)

    def record_total_cost(self, total_usd: float | None) -> tuple[Self, float | None]:
        """Return the state updated to `total_usd`, and this turn's cost (None if unknown)."""
        if self.cost_is_stale:
            return self.reset_baseline(total_usd), None
        if total_usd is None or total_usd < self.cost_usd:
            return self, None
        return replace(self, cost_usd=total_usd), round(total_usd - self.cost_usd, 9)

    def record_total_usage(self, total_usage: TokenUsage | None) -> tuple[Self, TokenUsage | None]:
        """Return the state updated to `total_usage`, and this turn's token counts."""
        if total_usage is None:
            return self, None
        baseline = (
            self.usage if total_usage.input_tokens >= self.usage.input_tokens else TokenUsage()
        )
        return replace(self, usage=total_usage), TokenUsage(
            total_usage.input_tokens - baseline.input_tokens,
            max(0, total_usage.output_tokens - baseline.output_tokens),
            max(0, total_usage.cached_tokens - baseline.cached_tokens),
        )
