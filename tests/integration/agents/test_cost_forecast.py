"""The cost forecast of a saved routine reflects the limits that the session's agent supports."""

import pytest


@pytest.mark.parametrize("agent", ["codex", "acp", "command"])
def test_forecast_omits_cost_cap_for_agent_without_cost_limit(shared_machine, agent):
    shared_machine.add_session(agent, agent=agent, agent_command="cat")
    add_arguments = ["add", "--session", agent, "--prompt", "Go.", "--when"]
    infrequent_result = shared_machine.run_json(
        *add_arguments, "every 3h starting tomorrow", "Eight"
    )
    frequent_result = shared_machine.run_json(*add_arguments, "every 30m starting tomorrow", "Many")

    assert "stops them" not in infrequent_result["cost"]
    assert frequent_result["cost"].endswith("The daily cap on wakes stops them after 24.")
    for result in infrequent_result, frequent_result:
        assert "$" not in " ".join([result["cost"], *result["advice"]])


def test_forecast_includes_cost_cap_for_claude(shared_machine):
    shared_machine.add_session("claude", agent="claude")
    when = "every 3h starting tomorrow"
    result = shared_machine.run_json("add", "A", "-s", "claude", "--prompt", "Go.", "--when", when)
    assert "stops them after 5 at $1.00 each" in result["cost"]
