"""Examines an installation without extras, for tests/install/check_install.

python installed.py CHECKOUT
"""

import importlib
import importlib.metadata
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import boltz
from boltz.core import errors

INSTALLED = Path(boltz.__file__).parent


def missing_files(checkout: Path) -> Iterator[str]:
    command = ["git", "ls-files", "boltz", "configs"]
    for name in subprocess.check_output(command, cwd=checkout, text=True).splitlines():
        if not (INSTALLED / name.removeprefix("boltz/")).exists():
            yield f"{name} was not installed. List its package or its pattern in setup.cfg."


def broken_imports() -> Iterator[str]:
    for path in sorted(INSTALLED.rglob("[!_]*.py")):
        name = ".".join(path.relative_to(INSTALLED.parent).with_suffix("").parts)
        try:
            importlib.import_module(name)
        except ImportError as error:
            if not (isinstance(error, errors.MissingExtraError) and "interop" in name):
                yield f"{name} cannot be imported without extras: {error}"


def unnamed_extras() -> Iterator[str]:
    offered = importlib.metadata.metadata("boltz-dreams").get_all("Provides-Extra", [])
    for module, (distribution, extra) in errors._SOURCES.items():
        try:
            errors.need(module, "This")
            yield f"{distribution} came with the core dependencies, though it is an extra."
        except errors.MissingExtraError as error:
            if f"pip install {distribution}" not in str(error) or extra not in offered:
                yield f"The extra {extra} cannot be installed as its message says: {error}"


def main() -> None:
    if not INSTALLED.is_relative_to(sys.prefix):
        sys.exit(f"boltz came from {INSTALLED}, which is outside this environment.")
    if faults := [*missing_files(Path(sys.argv[1])), *broken_imports(), *unnamed_extras()]:
        sys.exit("\n".join(faults))
    jax = importlib.metadata.version("jax")
    print(f"With JAX {jax}, every module loads and each missing extra is named.")


if __name__ == "__main__":
    main()
