"""Builds roi_ops for the torch that is installed. docs/building.md lists the variables that it reads."""

import sys
from pathlib import Path

import setuptools

sys.path.insert(0, str(Path(__file__).resolve().parent))

from build_support import requirements


class Distribution(setuptools.Distribution):  # type: ignore[misc]
    """Turns to torch and the compiler only for commands that need them, so that an sdist can be made anywhere."""

    def run_commands(self) -> None:
        if not set(self.commands) <= {"egg_info", "sdist"}:
            requirements.check()
            from build_support import extension

            self.ext_modules = extension.extensions()
            self.cmdclass["build_ext"] = extension.Build
        super().run_commands()


setuptools.setup(distclass=Distribution)
