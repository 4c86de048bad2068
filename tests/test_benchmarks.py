import ast
from pathlib import Path

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"


def test_the_benchmarks_import_what_the_package_has():
    """They are too slow to run here, and some need peers, so a renamed function would break them unseen."""
    imports = {
        ast.unparse(node)
        for file in BENCHMARKS.rglob("*.py")
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8")))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("napari_wsitx")
    }
    assert len(imports) > 10
    exec("\n".join(sorted(imports)), {})
