"""Tells which of a data set's class folders are no classes, and which only some of its splits have."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping

from pipeline_cli.core.diagnostics import Diagnostic
from pipeline_cli.core.wording import listing, quoted
from pipeline_cli.io.tables.columns import natural_key
from pipeline_cli.sources.finding.split_names import splits_in_names, words_in

# For a name's words, joined. `unknown`, `other` and `misc` are not here, since they are often meant as classes.
_UNLABELLED = re.compile(
    r"(extra|train|test)?"
    r"((un|not|non)(labell?ed|annotated|sorted|classified)|unsup(ervised)?|(no|without)labels?|to(label|sort|predict))"
    r"(data|set|images|imgs|photos|audio|texts?|files|pool)?"
)
# Folders that mostly hold something else than a class, but may be one.
_SUSPECT_NAMES = {"images", "imgs", "masks", "labels", "annotations", "thumbnails", "backup", "_background_noise_"}
_FEWEST_CLASSES = 2
_CLASSES_HINT = "List the folders to read under `classes`."


def no_classes(folders: Mapping[str, Collection[str]], in_every_split: Collection[str]) -> dict[str, str]:
    """The folders that are plainly no class, each with the reason. `folders` gives the folders inside each.

    A folder that each of several splits has is no split itself, whatever its name.
    """
    splits, found = splits_in_names((), folders), {}
    nesting = [name for name, inside in folders.items() if inside]
    for name, inside in folders.items():
        split = splits.get(name)
        if _UNLABELLED.fullmatch("".join(words_in(name))):
            found[name] = "its name says that its files have no labels"
        elif split and split.is_plain and split.split != "train" and name not in in_every_split:
            found[name] = "it is named as a split"
        elif len(nesting) <= len(folders) / 2 and sum(it != name and it in folders for it in inside) >= _FEWEST_CLASSES:
            found[name] = "it holds the class folders again"
    return found


def can_be_left_out(folders: Collection[str], doubted: Collection[str]) -> bool:
    """Whether there would still be classes to tell apart. Beside only `control`, a folder `test` is a class."""
    return len(folders) - len(doubted) >= _FEWEST_CLASSES


def doubt_warnings(
    folders: Mapping[str, Collection[str]], doubted: Mapping[str, str], top: str
) -> Iterator[Diagnostic]:
    """One for each folder that is left out, or that is read as a class and may be none."""
    for name, inside in folders.items():
        if name in doubted and can_be_left_out(folders, doubted):
            message = f"the folder {quoted(name)} is left out, since {doubted[name]}"
        elif name in doubted:
            message = f"the folder {quoted(name)} is read as a class, although {doubted[name]}"
        elif name.lower() in _SUSPECT_NAMES:
            message = f"the folder {quoted(name)} is read as a class, although its name suggests that it is none"
        elif len(folders) == 1 and len(inside) >= _FEWEST_CLASSES:
            message = f"the only class is {quoted(name)}; if the folders in it are the classes, add it to `path`"
        else:
            continue
        yield Diagnostic("doubtful-class", message, top, hint=_CLASSES_HINT, severity="warning")


def uneven_classes(classes: Mapping[str, set[str]], top: str) -> Iterator[Diagnostic]:
    """Given each split's classes, warns of those that only train has, and of those that it lacks."""
    if "train" not in classes or len(classes) < 2:
        return
    held_out = set().union(*(names for split, names in classes.items() if split != "train"))
    for names, claim in ((classes["train"] - held_out, "only train has"), (held_out - classes["train"], "train lacks")):
        if names:
            listed = listing([quoted(name) for name in sorted(names, key=natural_key)], 8)
            message = f"{claim} the class folder{'s' if len(names) > 1 else ''} {listed}"
            yield Diagnostic("class-absent", message, top, hint=_CLASSES_HINT, severity="warning")
