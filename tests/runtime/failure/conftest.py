from dataclasses import dataclass

import pytest
from cluster_launch import cluster_command
from launch import finish, mpi_command, start


@dataclass(frozen=True)
class Site:
    """Where four ranks run: an MPI, on one host or on the two of a hostfile."""

    python: object
    hostfile: object

    def start(self, *arguments, **variables):
        if self.hostfile:
            command = cluster_command(self.hostfile, self.python, *arguments, python=self.python)
        else:
            command = mpi_command(4, *arguments, python=self.python)
        return start(command, self.python, **variables)

    def run(self, *arguments, seconds=90, **variables):
        return finish(self.start(*arguments, **variables), seconds)


@pytest.fixture(params=["one host", "two hosts"])
def site(request, python, tmp_path):
    if request.param == "one host":
        return Site(python, None)
    (tmp_path / "hosts").write_text("north slots=2\nsouth slots=2\n")
    return Site(python, tmp_path / "hosts")
