"""Declares the native kernels. All else is in setup.cfg."""

import importlib.util
import os
import runpy
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.bdist_wheel import bdist_wheel


class AnyPython(bdist_wheel):
    """The library is loaded by ctypes and calls nothing of Python's, so any version can use it."""

    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


sources = runpy.run_path("boltz/core/native/sources.py")
jaxlib = importlib.util.find_spec("jaxlib")
headers = [f"-isystem{Path(jaxlib.origin).parent / 'include'}"] if jaxlib and jaxlib.origin else []

setup(
    cmdclass={"bdist_wheel": AnyPython},
    ext_modules=[
        Extension(
            "boltz.core.native._sweeps",
            sources=[os.path.relpath(path) for path in sources["files"](".cc")],
            depends=[os.path.relpath(path) for path in sources["files"](".h")],
            define_macros=[("BOLTZ_SOURCES", f"{sources['checksum']()}u")],
            extra_compile_args=[
                *("-std=c++17", "-O3", "-g0", "-ffp-contract=fast", "-fvisibility=hidden"),
                *headers,
            ],
            language="c++",
            optional=True,  # without a compiler, the JAX kernels serve
        )
    ],
)
