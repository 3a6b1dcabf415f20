"""Maps the top-level `kernels/` folder to `ringcoll.kernels`. All else is in pyproject.toml."""

from setuptools import find_packages, setup

packages = find_packages(include=["ringcoll", "ringcoll.*"], exclude=["ringcoll.kernels", "ringcoll.kernels.*"])
kernels = find_packages(include=["kernels", "kernels.*"])

setup(
    packages=[*packages, *(f"ringcoll.{name}" for name in kernels)],
    package_dir={"ringcoll": "ringcoll", "ringcoll.kernels": "kernels"},
    package_data={"ringcoll": ["py.typed"], "ringcoll.api": ["*.pyi"], "ringcoll.draw": ["*.html", "*.js", "*.css"]},
)
