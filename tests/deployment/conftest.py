import pytest
from consortium import SITES, site_data, stop_the_clock
from real_federation import Deployment


@pytest.fixture
def stopped_clock(monkeypatch):
    stop_the_clock(monkeypatch)


@pytest.fixture(scope="session")
def paths(tmp_path_factory):
    return site_data(tmp_path_factory.mktemp("data"))


@pytest.fixture
def deploy(tmp_path):
    made = []
    yield lambda sites=SITES, *flags: made.append(Deployment(tmp_path, sites, *flags)) or made[0]
    for process in made[0].running.values():
        process.kill()
        process.wait()
