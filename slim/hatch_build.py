"""Hatchling's hooks that make the slim distribution from the complete one's metadata and package."""

from __future__ import annotations

import tomllib
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.metadata.plugin.interface import MetadataHookInterface
from packaging.requirements import Requirement

PACKAGE = "pipeline_cli"
# The folder of an sdist that stands in for the repository.
COPY = "complete"


def complete_project(root: str) -> Path:
    copy = Path(root, COPY)
    return copy if copy.is_dir() else Path(root).resolve().parent


class SlimMetadata(MetadataHookInterface):
    """Fills in the dynamic fields. This hook's table in pyproject.toml says what differs."""

    def update(self, metadata: dict[str, Any]) -> None:
        folder = complete_project(self.root)
        complete = tomllib.loads((folder / "pyproject.toml").read_text(encoding="utf-8"))["project"]
        extras = {
            extra: [it for it in complete["dependencies"] if Requirement(it).name in names]
            for extra, names in self.config["left-out"].items()
        }
        left_out = [it for requirements in extras.values() for it in requirements]
        for extra, requirements in complete["optional-dependencies"].items():
            own = [self._for_slim(it, complete["name"], metadata["name"]) for it in requirements]
            if extra in self.config["tensorflow-extras"]:
                extras[f"tensorflow-{extra}"] = [*extras["tensorflow"], *own]
            elif extra not in self.config["dropped-extras"]:
                extras[extra] = own
        metadata.update({key: complete[key] for key in ("requires-python", "scripts", "version")})
        metadata["dependencies"] = [it for it in complete["dependencies"] if it not in left_out]
        metadata["optional-dependencies"] = extras
        readme = (folder / complete["readme"]).read_text(encoding="utf-8")
        metadata["readme"] = {"content-type": "text/markdown", "text": readme}

    def _for_slim(self, text: str, complete_name: str, slim_name: str) -> str:
        """An extra that includes others must name this distribution's."""
        requirement = Requirement(text)
        if requirement.name == complete_name:
            requirement.name = slim_name
            requirement.extras -= set(self.config["tensorflow-extras"])
        return str(requirement)


class SlimFiles(BuildHookInterface):
    """Adds the files that lie outside this folder."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        folder = complete_project(self.root)
        if self.target_name == "sdist":
            names = (PACKAGE, "pyproject.toml", "README.md")
            build_data["force_include"] |= {str(folder / name): f"{COPY}/{name}" for name in names}
        elif version != "editable":
            build_data["force_include"][str(folder / PACKAGE)] = PACKAGE
