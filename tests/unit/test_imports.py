"""import-linter compares siblings only, so it misses a circle between a package and its module."""

from graphlib import TopologicalSorter

import grimp


def test_no_modules_import_each_other_in_a_circle():
    graph = grimp.build_graph("fedray", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    # One import is inside a function, and the other is for type checking only.
    assert "fedray.actors.driver" in imports["fedray.studies.executor"]
    assert "fedray.runs.reader" in imports["fedray.cli"]
    TopologicalSorter(imports).prepare()
