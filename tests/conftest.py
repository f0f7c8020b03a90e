"""What every case gets: an environment of its own, and the end of whatever it has started."""

import os

import commands
import pytest


def pytest_collection_modifyitems(config, items):
    if not commands.IN_FULL:
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("slow")])
        items[:] = [item for item in items if not item.get_closest_marker("slow")]


@pytest.fixture(autouse=True)
def env():
    """The process's environment, which is put back after the case."""
    before = dict(os.environ)
    yield os.environ
    commands.end_all()
    os.environ.clear()
    os.environ.update(before)


@pytest.fixture
def conf(env, tmp_path):
    """Writes these lines into a dat.conf, which then is the one in use."""

    def write(*lines, name="dat.conf"):
        path = tmp_path / name
        path.write_text("".join(line.rstrip("\n") + "\n" for line in lines))
        env["DAT_OVERRIDE"] = str(path)
        return path

    return write
