"""What MkDocs adds to the pages: the docstrings, the commands' help, and links to the code."""

import contextlib
import importlib
import inspect
import io
import re
from typing import Any

from boltz.cli.main import COMMANDS, run

# What the public names return or inherit from, beside the names on the page.
TYPES = {
    "core.columns": "Roles",
    "models.base": "Tabular",
    "models.directed": "Autoregressive",
    "evaluation.audit": "Audit Source",
    "evaluation.audit_temperature": "Temperature",
    "evaluation.audit_moments": "Moments Moment Mode",
    "evaluation.two_sample": "Comparison",
    "evaluation.intervals": "Interval",
    "evaluation.observables": "Trace",
    "interop.couplings": "Couplings Strengths",
    "interop.proteins": "Focus Contacts Precision Mutations Correlation",
}
# Modules whose docstrings specify a format.
FORMATS = {
    "data.delimited": "Delimited text",
    "data.columns": "The types of columns",
    "data.sheets": "Workbooks, Parquet and frames",
    "data.arrays": "NumPy and IDX",
    "data.variables": "MATLAB and HDF5",
    "data.libsvm": "LIBSVM",
    "data.images": "Folders of images",
    "data.alignments": "Alignments",
    "data.clusters": "Clusters of sequences",
    "data.lines": "Lines of text",
    "data.named": "Named sets",
    "data.stored": "Large data",
    "data.limits": "Limits",
    "data.writers": "Outputs",
    "runs.model_file": "Model files",
    "runs.checkpoints": "Checkpoints",
    "runs.search.journal": "search.json",
}


def docstrings(page: str) -> str:
    """A section for each row of the page's tables, with the docstring of each name in the row."""
    lines = []
    for title, names in re.findall(r"^\| (.+?) \| (`.*`) \|$", page, re.MULTILINE):
        module = title.strip("`") if title.startswith("`") else "boltz"
        lines.append("## " + re.sub(r"\[(.*)\]\(.*\)", r"\1", title))
        lines += [f"::: {module}.{name}" for name in re.findall(r"`(\w+)`", names)]
    lines.append("## Further types")
    lines += [f"::: boltz.{module}.{x}" for module, names in TYPES.items() for x in names.split()]
    lines.append("## Formats")
    for module, heading in FORMATS.items():
        lines.append(f"### {heading}")
        lines.append(inspect.getdoc(importlib.import_module(f"boltz.{module}")) or "")
    return "\n\n".join(lines)


def help_of(*command: str) -> str:
    with contextlib.redirect_stdout(io.StringIO()) as text:
        run([*command, "--help"])
    return f"### boltz {''.join(command)}\n\n```text\n{text.getvalue()}```"


def on_page_markdown(markdown: str, *, config: Any, **_: Any) -> str:
    if "<!-- docstrings -->" in markdown:
        markdown += docstrings(markdown)
    if "<!-- help -->" in markdown:
        markdown += "\n\n".join([help_of(), *map(help_of, COMMANDS)])
    # The site holds only docs/, so any other file is linked in the repository, or else named.
    if config.repo_url:
        elsewhere = rf"[\1]({config.repo_url.rstrip('/')}/blob/HEAD/\2\3)"
    else:
        elsewhere = r"\1 (`\2`)"
    return re.sub(r"\[([^]]*)\]\(\.\./([^)#]+)([^)]*)\)", elsewhere, markdown)
