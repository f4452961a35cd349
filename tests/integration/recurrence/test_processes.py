"""Schedule parsing and formatting in a new process: CLI output and imported modules."""

import json
import subprocess
import sys
from pathlib import Path

from tests.support.times import PRAGUE


def test_rota_when_reports_zone_and_unknown_word():
    def run_when(phrase):
        command = [Path(sys.executable).with_name("rota"), "when", phrase, "--tz", PRAGUE]
        return subprocess.run([*command, "--json"], capture_output=True, text=True, check=False)

    assert json.loads(run_when("weekdays at 7am PST").stdout)["zone"] == "America/Los_Angeles"
    failed_result = run_when("evry day at 9")
    assert failed_result.returncode != 0
    assert "Did you mean 'every'?" in failed_result.stdout + failed_result.stderr


def test_describe_schedule_does_not_import_grammar():
    program = (
        "import sys; from rota.model.routine import Schedule; import rota.model.policy; "
        "from rota.recurrence.formatting.description import describe_schedule; "
        "describe_schedule(Schedule(0, 'UTC')); "
        "sys.exit('rota.recurrence.parsing.tokenizer' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
