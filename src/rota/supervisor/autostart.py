"""Builds systemd and launchd service definitions and control commands, without running them."""

import os
import plistlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

# Long enough that a persistent failure does not flood the log.
_RESTART_DELAY_S = 10
_STOP_TIMEOUT_S = 60

CommandList = list[list[str]]


@dataclass(frozen=True)
class SystemdUnit:
    suffix: str

    @property
    def name(self) -> str:
        return f"rota{self.suffix}.service"

    @property
    def path(self) -> Path:
        config_directory = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
        return config_directory / "systemd" / "user" / self.name

    def render_definition(
        self, argv: Sequence[str], environment: Mapping[str, str], log_path: Path
    ) -> bytes:
        """Render the unit file. `log_path` is unused, because output goes to the journal."""
        program, *arguments = argv
        # systemd expands $ in arguments, but not in the executable's path.
        escaped_argv = [program, *(argument.replace("$", "$$") for argument in arguments)]
        lines = [
            "[Unit]",
            "Description=Rota, which runs AI agents' routines",
            "",
            "[Service]",
            f"ExecStart={' '.join(map(_quote_systemd_value, escaped_argv))}",
            *(
                f"Environment={_quote_systemd_value(f'{name}={value}')}"
                for name, value in environment.items()
            ),
            "Restart=on-failure",
            f"RestartSec={_RESTART_DELAY_S}",
            "# Only the supervisor is signalled, so that it can stop the services in order.",
            "KillMode=mixed",
            f"TimeoutStopSec={_STOP_TIMEOUT_S}",
            "",
            "[Install]",
            "WantedBy=default.target",
        ]
        return "\n".join([*lines, ""]).encode()

    def build_enable_commands(self) -> CommandList:
        return [
            self._build_systemctl_command("daemon-reload"),
            self._build_systemctl_command("enable", self.name),
        ]

    def build_start_commands(self) -> CommandList:
        return [self._build_systemctl_command("restart", self.name)]

    def build_remove_commands(self) -> CommandList:
        return [self._build_systemctl_command("disable", "--now", self.name)]

    def build_status_command(self) -> list[str]:
        return self._build_systemctl_command("is-active", "--quiet", self.name)

    def get_log_hint(self) -> str:
        return (
            f"Its log: `journalctl --user -u {self.name}`. "
            "To keep it running while you are logged out: `loginctl enable-linger`."
        )

    def _build_systemctl_command(self, *arguments: str) -> list[str]:
        return ["systemctl", "--user", *arguments]


@dataclass(frozen=True)
class LaunchdAgent:
    suffix: str

    @property
    def name(self) -> str:
        return f"local.rota{self.suffix}"

    @property
    def path(self) -> Path:
        return Path.home() / "Library" / "LaunchAgents" / f"{self.name}.plist"

    def render_definition(
        self, argv: Sequence[str], environment: Mapping[str, str], log_path: Path
    ) -> bytes:
        return plistlib.dumps(
            {
                "Label": self.name,
                "ProgramArguments": list(argv),
                # launchd never rotates logs, so only warnings and errors are written.
                "EnvironmentVariables": {**environment, "ROTA_LOG": "warning"},
                "RunAtLoad": True,
                "KeepAlive": {"SuccessfulExit": False},
                "ThrottleInterval": _RESTART_DELAY_S,
                "ExitTimeOut": _STOP_TIMEOUT_S,
                "StandardOutPath": str(log_path),
                "StandardErrorPath": str(log_path),
            }
        )

    def build_enable_commands(self) -> CommandList:
        return [["launchctl", "enable", self._service_target]]

    def build_start_commands(self) -> CommandList:
        return [["launchctl", "bootstrap", f"gui/{os.getuid()}", str(self.path)]]

    def build_remove_commands(self) -> CommandList:
        return [["launchctl", "bootout", self._service_target]]

    def build_status_command(self) -> list[str]:
        return ["launchctl", "print", self._service_target]

    def get_log_hint(self) -> str:
        return "Errors are logged to up.log in the state directory."

    @property
    def _service_target(self) -> str:
        return f"gui/{os.getuid()}/{self.name}"


def _quote_systemd_value(value: str) -> str:
    for char, escaped in ("\\", "\\\\"), ('"', '\\"'), ("\n", "\\n"), ("\r", "\\r"), ("%", "%%"):
        value = value.replace(char, escaped)
    return f'"{value}"'
