import pytest

from arithjax.laws.cases import cases_for


@pytest.fixture(scope="session")
def cases(tmp_path_factory):
    """A run is trained when a law first asks for it."""
    return cases_for(tmp_path_factory.mktemp("laws"))
