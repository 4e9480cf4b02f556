import pytest

from opforge.formats.onnx import converters


@pytest.fixture(autouse=True)
def _converters_restored():
    converters.load_converters()
    before = [(table, dict(table)) for table in (converters.IMPORTERS, converters.EXPORTERS)]
    yield
    for table, entries in before:
        table.clear()
        table.update(entries)
