import pytest
from hypothesis import settings

from evalharness.model.runtime import Runtime
from tests.support.github import GitHub
from tests.support.jobs import Jobs
from tests.support.repo import Repo
from tests.support.server import Server

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=100)
settings.load_profile("seeded")


@pytest.fixture
def repo(request, tmp_path):
    repository = Repo.create(tmp_path / "repo")
    if request.node.get_closest_marker("real_model"):
        repository.runtime = Runtime()  # a real provider needs the default backoff
    return repository


@pytest.fixture
def endpoint():
    with Server() as server:
        yield server


@pytest.fixture
def other_endpoint():
    with Server() as server:
        yield server


@pytest.fixture
def github():
    with GitHub() as server:
        yield server


@pytest.fixture
def jobs(repo, endpoint, github):
    repo.commit_suite(endpoint.url)
    return Jobs(repo, github)
