"""Give the `llmbay` distribution its requirements.

Installed from a source tree, it takes its siblings from that tree. An sdist, and so any wheel
built from one for release, pins their versions instead.
"""

from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.metadata.plugin.interface import MetadataHookInterface


class SiblingsInTheTree(MetadataHookInterface):
    def update(self, metadata):
        def requirement(entry):
            folder, bracket, extras = entry.partition("[")
            path = Path(self.root, folder)
            return f"llmbay-{path.name.replace('_', '-')}{bracket}{extras} @ {path.as_uri()}"

        metadata["dependencies"] = [requirement(entry) for entry in self.config["default"]]
        metadata["optional-dependencies"] = {
            extra: [requirement(entry) for entry in entries]
            for extra, entries in self.config["extras"].items()
        }


class SiblingsByVersion(BuildHookInterface):
    def initialize(self, version, build_data):
        core = self.metadata.core
        for requirements in (core.dependencies, *core.optional_dependencies.values()):
            names = [requirement.partition("@")[0].strip() for requirement in requirements]
            requirements[:] = [f"{name}=={self.metadata.version}" for name in names]
