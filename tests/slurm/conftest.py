from contextlib import ExitStack

import pytest

from support.cluster import Site, running_cluster


@pytest.fixture(scope="session")
def plain_cluster():
    with running_cluster() as cluster:
        yield cluster


@pytest.fixture(scope="session")
def accounting_cluster():
    with running_cluster(accounting=True) as cluster:
        yield cluster


@pytest.fixture(scope="module", params=["plain_cluster", "accounting_cluster"])
def any_cluster(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def make_site(tmp_path_factory, shared_cache):
    with ExitStack() as servers:

        def make(cluster):
            site = Site(cluster, tmp_path_factory.mktemp("site"), shared_cache)
            servers.push(site.mail)
            return site

        yield make
