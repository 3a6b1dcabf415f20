"""Installs the committed tree by each route into a fresh environment, and runs the benchmark from another folder.

    python bench/installs.py wheel sdist git
    python bench/installs.py wheel --python python3.13 --ranks 2

`system` needs the machine's own MPI, and `no-mpi` a machine with none. `read-only` needs root, to become `nobody`,
and a `--python` that all users can run.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"
NOBODY = ("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups")
OPEN_MPI = {  # more ranks than cores, and root, are both refused by default
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
}
REQUIREMENTS = {
    "wheel": ["{wheel}[mpich]"],
    "sdist": ["{sdist}[mpich]"],
    "git": ["git+file://{clone}", "mpich"],
    "read-only": ["{wheel}[mpich]"],
    "openmpi": ["{wheel}[openmpi]"],
    "intel": ["{wheel}", "impi-rt"],
    "system": ["{clone}"],
    "no-mpi": ["{wheel}"],
}
LAYOUT = """
import importlib.util, pathlib, sys, ringcoll
package = pathlib.Path(ringcoll.__file__).parent
assert package.is_relative_to(sys.prefix), package
assert (package / "kernels/executor.py").is_file() and not (package / "kernels").is_symlink()
assert (package / "py.typed").is_file()
assert importlib.util.find_spec("kernels") is None
"""
VERSIONS = """
import platform
from mpi4py import MPI
name, version = MPI.get_vendor()
print(f"Python {platform.python_version()}, {name} {'.'.join(map(str, version))}")
"""


class Failure(Exception):
    pass


def run(*command: object, status: int = 0, **keywords: object) -> str:
    words = list(map(str, command))
    done = subprocess.run(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=900, **keywords)
    if done.returncode != status:
        raise Failure(f"{' '.join(words)} ended with status {done.returncode}:\n{done.stdout[-3000:]}")
    return done.stdout


@dataclass(frozen=True)
class Install:
    """A fresh environment, as a user who has activated it in an empty folder sees it."""

    folder: Path
    variables: dict[str, str]
    user: tuple[str, ...]

    def run(self, *command: object, status: int = 0) -> str:
        return run(*self.user, *command, status=status, cwd=self.folder, env=self.variables)


def build(work: Path) -> dict[str, Path]:
    """The wheel comes straight from the clone, so that the routes do not depend on one another."""
    clone, dist = work / "clone", work / "dist"
    run("git", "clone", "--quiet", ROOT, clone)
    run(sys.executable, "-m", "pip", "install", "--target", work / "tools", "build")
    variables = os.environ | {"PYTHONPATH": str(work / "tools")}
    run(sys.executable, "-m", "build", "--sdist", "--wheel", "--outdir", dist, clone, env=variables)
    return {"clone": clone, "wheel": next(dist.glob("*.whl")), "sdist": next(dist.glob("*.tar.gz"))}


def install(case: str, python: str, sources: dict[str, Path], work: Path) -> Install:
    prefix, folder = work / case, work / f"{case}-folder"
    folder.mkdir()
    run(python, "-m", "venv", "--without-pip", prefix)
    requirements = [requirement.format(**sources) for requirement in REQUIREMENTS[case]]
    run(sys.executable, "-m", "pip", "--python", prefix / "bin/python", "install", "--no-compile", *requirements)
    variables = {"PATH": f"{prefix}/bin:{SYSTEM_PATH}", "HOME": str(work / "home"), **OPEN_MPI}
    if case != "read-only":
        return Install(folder, variables, ())
    run("chmod", "-R", "a+rX,a-w", prefix, folder)
    scratch = work / "scratch"
    scratch.mkdir()
    scratch.chmod(0o1777)
    return Install(folder, variables | {"HOME": "/nonexistent", "TMPDIR": str(scratch)}, NOBODY)


def check_without_mpi(installed: Install) -> str:
    installed.run("ringcoll", "verify", "--algorithm", "ring", "--ranks", 16)
    installed.run("ringcoll", "simulate", "--topology", "ring:4", "--bytes", "1M")
    for command, status in ((("-c", "import ringcoll; ringcoll.Communicator()"), 1), (("-m", "ringcoll.bench"), 2)):
        if "[mpich]" not in (message := installed.run("python", *command, status=status)):
            raise Failure(f"the message does not name the extra:\n{message}")
    return "verify and simulate work, and the message names the extra"


def check(case: str, installed: Install, ranks: int) -> str:
    installed.run("python", "-c", LAYOUT)
    if case == "no-mpi":
        return check_without_mpi(installed)
    installed.run("mpirun", "-n", ranks, "python", "-m", "ringcoll.bench", "-e", "4K", "-n", 3)
    return f"{ranks} ranks, " + installed.run("mpirun", "-n", 1, "python", "-c", VERSIONS).strip()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="+", choices=list(REQUIREMENTS))
    parser.add_argument("--python", default=sys.executable, help="the interpreter of the fresh environments")
    parser.add_argument("--ranks", type=int, default=16)
    options = parser.parse_args()
    failures = 0
    with tempfile.TemporaryDirectory(prefix="ringcoll-installs-") as name:
        work = Path(name)
        work.chmod(0o755)
        (work / "home").mkdir()
        sources = build(work)
        for case in dict.fromkeys(options.cases):
            start = time.monotonic()
            try:
                outcome = "ok: " + check(case, install(case, options.python, sources, work), options.ranks)
            except (Failure, subprocess.TimeoutExpired) as error:
                outcome, failures = f"FAILED: {error}", failures + 1
            print(f"{case:10} {time.monotonic() - start:4.0f} s  {outcome}", flush=True)
            shutil.rmtree(work / case, ignore_errors=True)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
