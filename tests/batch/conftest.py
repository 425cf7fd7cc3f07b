import pytest

from tests.batch.helpers import QUICK


@pytest.fixture
def run_count(run_cli, tmp_path, monkeypatch):
    """Run `crowdtally count` in an empty working directory."""
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: run_cli("count", *QUICK, *arguments)
