"""The shape of the package."""

import grimp
from scipy.sparse import coo_array, csgraph

import mixsift as ms


def test_no_two_files_import_each_other():
    graph = grimp.build_graph("mixsift", cache_dir=None)  # It counts late imports, and those for types.
    names = sorted(graph.modules)
    pairs = [
        (at, names.index(each))
        for at, name in enumerate(names)
        for each in graph.find_modules_directly_imported_by(name)
    ]
    edges = coo_array(([1] * len(pairs), tuple(zip(*pairs, strict=True))), shape=(len(names), len(names)))
    circles = csgraph.connected_components(edges, connection="strong")[1].tolist()
    assert [name for name, circle in zip(names, circles, strict=True) if circles.count(circle) > 1] == []


def test_a_fit_has_few_ancestors():
    assert len(ms.Fit.__mro__[1:]) <= 4
