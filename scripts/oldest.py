"""Print constraints that hold each dependency of the given distributions at its lower bound.

A resolver asked for the lowest versions quietly takes newer ones where two bounds disagree.
With these, a bound that cannot be installed is an error.
"""

import re
import sys
import tomllib
from pathlib import Path

BOUND = re.compile(r"([\w.-]+)(?:\[.*\])?\s*[>~]=\s*([\w.]+)")


def pins(folder):
    project = tomllib.loads(Path(folder, "pyproject.toml").read_text())["project"]
    for requirements in (
        project["dependencies"],
        *project.get("optional-dependencies", {}).values(),
    ):
        for requirement in requirements:
            if not (bound := BOUND.match(requirement)):
                sys.exit(f"{folder} requires {requirement!r}. Give it a lower bound with >=.")
            if not requirement.startswith("llmbay"):
                yield "==".join(bound.groups())


print(*sorted({pin for folder in sys.argv[1:] for pin in pins(folder)}), sep="\n")
