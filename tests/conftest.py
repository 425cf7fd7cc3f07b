import os
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import settings

from crowdtally.cli.app import main

if "PYTEST_XDIST_WORKER" in os.environ:  # each worker has one core, and OpenMP's extra threads would spin on the others
    os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


class CommandResult(NamedTuple):
    exit_status: int
    stdout: str
    stderr: str


@pytest.fixture(scope="session")
def data_directory():
    """The directory of real datasets that CROWDTALLY_TEST_DATA names."""
    if not os.environ.get("CROWDTALLY_TEST_DATA"):
        pytest.skip("CROWDTALLY_TEST_DATA is not set")
    return Path(os.environ["CROWDTALLY_TEST_DATA"])


@pytest.fixture
def run_cli(capsys):
    """Run the command line in this process."""

    def run_command(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit_info:
            main([str(argument) for argument in arguments])
        return CommandResult(exit_info.value.code or 0, *capsys.readouterr())

    return run_command
