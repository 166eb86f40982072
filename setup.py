"""The C kernels. All other settings are in pyproject.toml."""

from pathlib import Path

from setuptools import Extension, setup

NATIVE = Path("src/detmpi/native")

setup(
    ext_modules=[
        Extension(
            "detmpi.native._kernels",
            sources=sorted(map(str, NATIVE.glob("*.c"))),
            depends=sorted(map(str, NATIVE.glob("*.h"))),
            extra_compile_args=["-O3", "-fno-trapping-math", "-fopenmp-simd"],
            optional=True,  # without a compiler the install succeeds, and runs on the twins
        )
    ]
)
