"""Maps the top-level `kernels/` folder to `ringcoll.kernels`. All else is in pyproject.toml."""

from setuptools import find_packages, setup

setup(
    packages=[*find_packages(include=["ringcoll", "ringcoll.*"]), "ringcoll.kernels"],
    package_dir={"ringcoll": "ringcoll", "ringcoll.kernels": "kernels"},
    package_data={"ringcoll": ["py.typed"], "ringcoll.draw": ["*.html", "*.js", "*.css"]},
)
