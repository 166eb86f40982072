"""The C kernels. All other settings are in pyproject.toml."""

import shlex
import subprocess
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

NATIVE = Path("src/detmpi/native")
# These come after CFLAGS, so they undo -Ofast, -ffast-math and the like default of Intel's icx.
# Those let a compiler rewrite exact arithmetic and, when linking, make the whole process flush
# tiny numbers to zero.
EXACT = ["-O3", "-fno-fast-math", "-fno-unsafe-math-optimizations"]
FAST = ["-fno-trapping-math", "-fopenmp-simd", "-fvisibility=hidden"]


class Build(build_ext):
    def build_extension(self, extension: Extension) -> None:
        # Intel's compilers link to libraries that a job has only with their module loaded.
        if "Intel" in subprocess.getoutput(shlex.join([*self.compiler.compiler_so, "--version"])):
            extension.extra_link_args.append("-static-intel")
            extension.libraries.remove("m")  # it would bring in the shared libimf
        super().build_extension(extension)


setup(
    cmdclass={"build_ext": Build},
    ext_modules=[
        Extension(
            "detmpi.native._kernels",
            sources=sorted(map(str, NATIVE.glob("*.c"))),
            depends=sorted(map(str, NATIVE.glob("*.h"))),
            libraries=["m"],
            extra_compile_args=[*EXACT, *FAST, "-pthread"],
            extra_link_args=[*EXACT, "-pthread"],
            optional=True,  # without a compiler the install succeeds, and runs on the twins
        )
    ],
)
