"""The cage `none`: commands run as the owner's own user, with the owner's environment."""

from collections.abc import Mapping, Sequence

from rota.host.installation import build_session_environment
from rota.host.process.base import Process
from rota.host.process.local import LocalProcess
from rota_runner.cages.base import Cage, CageSpec, ExecSpec


class NullCage(Cage):
    """Runs commands directly on the host, without isolation."""

    caged = False

    def __init__(self, spec: CageSpec) -> None:
        super().__init__(spec)
        inherited_env = build_session_environment(spec.session, spec.socket)
        self._env = {**inherited_env, **spec.secrets, "PWD": str(spec.working_directory)}

    async def _start_process(self, argv: Sequence[str], env: Mapping[str, str]) -> Process:
        return LocalProcess(argv, {**self._env, **env}, self.spec.working_directory)

    def build_exec_spec(self, argv: Sequence[str]) -> ExecSpec:
        return ExecSpec(list(argv), dict(self._env), self.spec.working_directory)
