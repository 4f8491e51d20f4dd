"""The import rules: the kernel imports no plugin, and plugins import only public names."""

import ast
import graphlib
import importlib
import re
import sys
import tomllib
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parent.parent
FOLDERS = [ROOT / "kernel", *sorted((ROOT / "plugins").iterdir())]
PROVIDERS = {**metadata.packages_distributions(), "llmbay": ["llmbay-kernel"]}
each_distribution = pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)


def imports(folder):
    """Each absolute import from outside the distribution, as (module, names)."""
    own = {package.name for package in (folder / "src").iterdir()}
    for file in (folder / "src").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                found = [(alias.name, []) for alias in node.names]
            elif isinstance(node, ast.ImportFrom) and not node.level:
                found = [(node.module, [alias.name for alias in node.names])]
            else:
                continue
            yield from (item for item in found if item[0].partition(".")[0] not in own)


def test_the_kernel_imports_no_plugin_and_nothing_that_opens_a_socket():
    modules = {module.partition(".")[0] for module, _ in imports(ROOT / "kernel")}
    assert not [name for name in modules if name.startswith("llmbay")]
    assert not modules & {"socket", "ssl", "http", "httpx", "aiohttp"}


@each_distribution
def test_only_public_names_cross_between_distributions(folder):
    for module, names in imports(folder):
        if module.startswith("llmbay"):
            assert "._" not in module
            assert set(names) <= set(importlib.import_module(module).__all__)


@each_distribution
def test_a_distribution_declares_what_it_imports(folder):
    project = tomllib.loads((folder / "pyproject.toml").read_text())["project"]
    extras = project.get("optional-dependencies", {}).values()
    lines = [*project["dependencies"], *(line for extra in extras for line in extra)]
    declared = {canonicalize_name(Requirement(line).name) for line in lines}
    packages = {module.partition(".")[0] for module, _ in imports(folder)}
    for package in packages - sys.stdlib_module_names:
        assert declared & set(map(canonicalize_name, PROVIDERS.get(package, [package]))), package


KERNEL = ROOT / "kernel" / "src" / "llmbay"
ROOMS_BENEATH = {
    "_core": set(),
    "_blocking": {"_core"},
    "_tools": {"_core"},
    "_chat": {"_core", "_tools"},
    "_embed": {"_core", "_tools"},
}


def own_imports(package):
    """For each module of a package, those of the package that it imports, in any branch."""
    files = {
        file.relative_to(package).with_suffix("").parts: file for file in package.rglob("*.py")
    }
    graph = {module: set() for module in files}
    for module, file in files.items():
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.ImportFrom) and (node.level or node.module == package.name):
                base = (*module[: -node.level], *filter(None, (node.module or "").split(".")))
                base = base if node.level else ()
                for alias in node.names:
                    candidates = [(*base, alias.name), base, (*base, "__init__")]
                    graph[module].add(next(found for found in candidates if found in files))
    return graph


def test_the_kernels_rooms_import_only_those_beneath_them():
    graph = own_imports(KERNEL)
    assert {module[0] for module in graph if len(module) > 1} <= ROOMS_BENEATH.keys()
    for (room, *inside), imported in graph.items():
        if inside:
            assert {other[0] for other in imported} <= {room, *ROOMS_BENEATH[room]}, (room, inside)


@each_distribution
def test_no_package_has_a_circle_of_imports(folder):
    for package in (folder / "src").iterdir():
        graph = own_imports(package)
        assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(graph)


@each_distribution
def test_no_plugin_reads_anothers_section_or_the_kernels_private_state(folder):
    source = "".join(file.read_text() for file in (folder / "src").rglob("*.py"))
    declared = set(re.findall(r'Section\(\s*"(\w+)"', source))
    assert set(re.findall(r'\.section\("(\w+)"\)', source)) <= declared
    assert folder.name == "kernel" or not re.findall(r"(?:host|generation|kernel)\._\w+", source)
