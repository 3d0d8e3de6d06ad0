"""Builds the native module with CMake and ninja. The rest of the metadata is in pyproject.toml."""

import shutil
import subprocess
import sys
from pathlib import Path

import pybind11
from setuptools import Extension, find_packages, setup
from setuptools.command.build_ext import build_ext


class CMakeBuild(build_ext):
    def build_extension(self, ext: Extension) -> None:
        module = Path(self.get_ext_fullpath(ext.name)).resolve()
        configure = [
            *("cmake", "-S", ".", "-B", self.build_temp, "-G", "Ninja"),
            f"-DCMAKE_LIBRARY_OUTPUT_DIRECTORY={module.parent}",
            f"-DCMAKE_MAKE_PROGRAM={shutil.which('ninja')}",  # the cached one went with the last build's venv
            f"-DPython_EXECUTABLE={sys.executable}",
            f"-Dpybind11_DIR={pybind11.get_cmake_dir()}",
        ]
        subprocess.run(configure, check=True)
        subprocess.run(["cmake", "--build", self.build_temp], check=True)


setup(
    packages=sorted({*find_packages(include=["gaitfast*"]), "gaitfast.kernels"}),
    package_dir={"gaitfast": "gaitfast", "gaitfast.kernels": "kernels"},
    include_package_data=False,
    package_data={"": ["py.typed", "**/*.toml", "**/*.jinja", "**/*.json", "**/*.safetensors"]},
    ext_modules=[Extension("gaitfast._native", sources=[])],
    cmdclass={"build_ext": CMakeBuild},
)
