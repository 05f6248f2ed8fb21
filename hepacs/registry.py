"""Which model bundles are in use: the shipped ones, and those that a site has activated over them."""

import json
import shutil
from functools import cache
from importlib.resources import files
from pathlib import Path

from filelock import FileLock

from hepacs.bundle import MANIFEST, Bundle
from hepacs.durable import sync_tree, write_durably
from hepacs.errors import InputError


@cache
def _open(folder: Path) -> Bundle:
    # A version's folder never changes, so callers may key loaded models on the Bundle object.
    return Bundle.open(folder)


@cache
def shipped_bundles() -> tuple[Bundle, ...]:
    root = Path(str(files("hepacs_models")))
    return tuple(_open(manifest.parent) for manifest in sorted(root.glob(f"*/{MANIFEST}")))


class Registry:
    """A site's bundles, in a folder that every worker sees. With no folder, the shipped ones alone.

    Each bundle name has a stack of activated versions; the top one is in use, and a shipped bundle of
    that name lies beneath it. The stacks are read at every call, so workers follow without a restart.
    """

    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder

    def active(self, family: str | None = None) -> list[Bundle]:
        """The bundles in use, the site's before the shipped."""
        site = [self._installed(name, versions[-1]) for name, versions in self._stacks().items() if versions]
        replaced = {bundle.manifest.name for bundle in site}
        shipped = [bundle for bundle in shipped_bundles() if bundle.manifest.name not in replaced]
        return [bundle for bundle in site + shipped if family in (None, bundle.manifest.family)]

    def known(self) -> list[Bundle]:
        """Every bundle that is installed or shipped, in use or not."""
        manifests = sorted(self._folder.glob(f"*/[!.]*/{MANIFEST}")) if self._folder else []
        return [_open(manifest.parent) for manifest in manifests] + list(shipped_bundles())

    def find(self, label: str) -> Bundle:
        """The bundle called `name@version`, or the one in use that is called `name`."""
        in_use = {bundle.manifest.name: bundle for bundle in self.active()}
        bundles = {bundle.label: bundle for bundle in self.known()} | in_use
        if label not in bundles:
            raise InputError(f"There is no bundle {label!r}. `hepacs models list` shows those there are.")
        return bundles[label]

    def activate(self, bundles: list[Bundle]) -> None:
        """Copy bundles into the registry and put them in use, all at one moment or none."""
        for bundle in bundles:
            bundle.verify()
        with self._lock():
            stacks = self._stacks()
            for bundle in bundles:
                self._install(bundle)
                versions = stacks.setdefault(bundle.manifest.name, [])
                if versions[-1:] != [bundle.manifest.version]:
                    versions.append(bundle.manifest.version)
            self._save(stacks)

    def roll_back(self, names: list[str]) -> None:
        """Go back to what was in use under each name before its last activation."""
        with self._lock():
            stacks = self._stacks()
            for name in names:
                if not stacks.get(name):
                    raise InputError(f"No version of {name!r} was activated here: nothing to roll back.")
                stacks[name].pop()
            self._save(stacks)

    @property
    def _root(self) -> Path:
        if self._folder is None:
            raise InputError("Activating models needs settings with a data_dir.")
        return self._folder

    def _lock(self) -> FileLock:
        self._root.mkdir(parents=True, exist_ok=True)
        return FileLock(self._root / ".lock")

    def _installed(self, name: str, version: str) -> Bundle:
        return _open(self._root / name / version)

    def _install(self, bundle: Bundle) -> None:
        target = self._root / bundle.manifest.name / bundle.manifest.version
        if target.exists():
            if Bundle.open(target).manifest != bundle.manifest:
                raise InputError(f"Another bundle is installed as {bundle.label}. Give this a new version.")
            return
        staging = target.with_name(f".{target.name}")
        shutil.rmtree(staging, ignore_errors=True)
        shutil.copytree(bundle.folder, staging)
        sync_tree(staging)
        staging.rename(target)
        sync_tree(target.parent)

    def _stacks(self) -> dict[str, list[str]]:
        if self._folder is None or not (self._folder / "active.json").exists():
            return {}
        stacks: dict[str, list[str]] = json.loads((self._folder / "active.json").read_bytes())
        return stacks

    def _save(self, stacks: dict[str, list[str]]) -> None:
        write_durably(self._root / "active.json", json.dumps(stacks, indent=1).encode())
