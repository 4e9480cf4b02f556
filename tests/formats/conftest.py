import pytest

import opforge as of
from graph_files import contents


@pytest.fixture
def load(tmp_path):
    """Load a text GraphDef that is made of these parts."""

    def load(*parts, **options):
        path = tmp_path / "model.pbtxt"
        path.write_text("".join(parts))
        return of.load_graph(path, **options)

    return load


@pytest.fixture(params=["pb", "pbtxt"])
def path(request, tmp_path):
    return tmp_path / f"model.{request.param}"


@pytest.fixture
def reload(path):
    """Save a graph and load it again, which must give it back whole."""

    def reload(graph, **options):
        of.save_graph(graph, path)
        loaded = of.load_graph(path, **options)
        assert contents(loaded) == contents(graph)
        return loaded

    return reload
