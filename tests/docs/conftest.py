import pytest
from manual import ROOT, Reader


@pytest.fixture
def reader(request, tmp_path):
    """Follows the blocks that the test's `follows` mark names, in a folder that holds only `examples`."""
    mark = request.node.get_closest_marker("follows")
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    return Reader(tmp_path, *mark.args, **mark.kwargs)


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call(pyfuncitem):
    result = yield
    if pyfuncitem.get_closest_marker("follows"):
        assert not list(map(str, pyfuncitem.funcargs["reader"].waiting)), "the test did not run these blocks"
    return result
