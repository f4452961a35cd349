"""Finds the host files that Rota and an agent's programs need in order to run."""

import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

import rota
from rota.host.installation import find_rota_script, get_user_site

# The kernel's limits on symbolic links in a path, and on nested interpreters.
MAX_LINKS = 40
MAX_INTERPRETERS = 4
MAX_SHEBANG_BYTES = 256
# A file next to `bin/` that marks a self-contained package: a Python venv, or Codex.
PACKAGE_MARKERS = ("pyvenv.cfg", "codex-package.json")


class ProgramDependencies:
    """Collects the files that programs depend on, and the symbolic links that resolve to them."""

    def __init__(self, is_untrusted: Callable[[Path], bool]) -> None:
        """Paths that match `is_untrusted` are not read or followed: a cage can rewrite them."""
        self.paths: set[Path] = set()
        self.links: dict[Path, Path] = {}
        self.search_path: list[str] = []
        self._is_untrusted = is_untrusted

    def add_path(self, path: Path) -> Path | None:
        """Add `path` and return its real path, or None if it is missing or untrusted."""
        real_path, remaining_parts = Path("/"), list(path.parts[1:])
        links: dict[Path, Path] = {}
        for _ in range(MAX_LINKS):
            while remaining_parts and not (real_path / remaining_parts[0]).is_symlink():
                real_path = Path(os.path.normpath(real_path / remaining_parts.pop(0)))
            if self._is_untrusted(real_path) or not real_path.exists():
                return None
            if not remaining_parts:
                self.paths.add(real_path)
                self.links |= links
                return real_path
            link = real_path / remaining_parts.pop(0)
            links[link] = link.readlink()
            remaining_parts = [*(real_path / links[link]).parts[1:], *remaining_parts]
            real_path = Path("/")
        return None

    def add_rota(self) -> None:
        for prefix in sys.prefix, sys.base_prefix:
            self._add_prefix(Path(prefix))
        for path in (
            Path(sys.executable),
            find_rota_script(),
            Path(rota.__file__).parent,
            get_user_site(),
        ):
            if path:
                self.add_path(path)

    def add_program(self, name: str, depth: int = 0) -> None:
        """Add the program `name` with its package and interpreter. A missing one is ignored."""
        if "/" not in name and (program_path := shutil.which(name)):
            self.search_path.append(str(Path(program_path).parent))
            name = program_path
        path = Path(name)
        if not path.is_absolute() or not path.is_file() or not (real_path := self.add_path(path)):
            return
        for location in path, real_path:
            self._add_package(location)
        if depth < MAX_INTERPRETERS and (interpreter := _read_interpreter(real_path)):
            self.add_program(interpreter, depth + 1)

    def _add_package(self, program: Path) -> None:
        prefix = program.parent.parent
        if "node_modules" in program.parts:
            self.add_path(Path(*program.parts[: program.parts.index("node_modules") + 1]))
        elif program.parent.name == "bin" and (
            any((prefix / marker).exists() for marker in PACKAGE_MARKERS)
            or (program.name.startswith("python") and any(prefix.glob("lib/python3*/os.py")))
        ):
            self._add_prefix(prefix)

    def _add_prefix(self, prefix: Path) -> None:
        # Python installed in ~ or ~/.local shares its prefix with the owner's own files.
        is_shared = (Path.home() / ".local").is_relative_to(prefix)
        for path in (prefix / "lib", prefix / "pyvenv.cfg") if is_shared else (prefix,):
            self.add_path(path)


def _read_interpreter(script: Path) -> str | None:
    if not os.access(script, os.R_OK):
        return None
    with script.open("rb") as file:
        line = file.readline(MAX_SHEBANG_BYTES)
    tokens = os.fsdecode(line[2:]).split() if line.startswith(b"#!") else []
    return next((token for token in tokens if Path(token).name != "env" and token[0] != "-"), None)
