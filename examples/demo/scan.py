"""Print the top-level modules that a Python file imports."""

import ast
import sys
from pathlib import Path

names = set()
for node in ast.walk(ast.parse(Path(sys.argv[1]).read_bytes())):
    if isinstance(node, ast.Import):
        names.update(alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom) and node.module:
        names.add(node.module)
for name in sorted({name.partition(".")[0] for name in names}):
    print(name)
