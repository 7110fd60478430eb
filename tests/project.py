"""Where the project's files are, and which of its names are public."""

import ast
import re
from pathlib import Path

import boltz

ROOT = Path(__file__).parent.parent
SAVED = ROOT / "tests" / "saved"


def private_names(source):
    public, found = {*boltz.__all__, "__version__"}, set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            found |= {x.name for x in node.names if x.name.startswith("boltz.")}
            found |= {x.asname for x in node.names if x.name == "boltz" and x.asname}
        elif isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "boltz":
            found.add(node.module)
        elif isinstance(node, ast.Attribute):
            ours = isinstance(node.value, ast.Name) and node.value.id == "boltz"
            if node.attr not in public if ours else re.match("_[^_]", node.attr):
                found.add(node.attr)
    return found
