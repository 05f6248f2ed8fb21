import subprocess
from pathlib import Path

import pytest

from tests.support.servers import program


@pytest.fixture(scope="session")
def deploy():
    return Path(__file__).parents[2] / "deploy"


@pytest.fixture(scope="session")
def validate():
    """Runs a validator, which must be content. Gives all that it said."""

    def run(name, *arguments, **options):
        done = subprocess.run(
            [program(name), *map(str, arguments)], capture_output=True, text=True, **options
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout + done.stderr

    return run
