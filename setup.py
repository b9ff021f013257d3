"""Builds the native convolution. Without a C++ compiler, pdejax installs without it."""

import importlib.util
from pathlib import Path

from setuptools import Extension, setup

SOURCE = Path("pdejax/kernels/cpp")
HEADERS = Path(importlib.util.find_spec("jaxlib").origin).with_name("include")

native = Extension(
    "pdejax.kernels._native",
    sources=sorted(path.as_posix() for path in SOURCE.glob("*.cc")),
    depends=sorted(path.as_posix() for path in SOURCE.glob("*.h")),
    extra_compile_args=[
        *("-std=c++17", "-O3", "-g0", "-ffp-contract=fast", "-fvisibility=hidden"),
        *("-isystem", str(HEADERS)),
    ],
    language="c++",
    optional=True,
    py_limited_api=True,  # It uses nothing of Python's, so one wheel serves every version.
)
setup(ext_modules=[native], options={"bdist_wheel": {"py_limited_api": "cp311"}})
