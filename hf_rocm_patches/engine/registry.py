"""The state of every patch in this process, and the steps from "wanted" to "wrapped"."""

import logging
import threading
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from hf_rocm_patches import _boot
from hf_rocm_patches.engine import hooks, ids
from hf_rocm_patches.engine.activation import why_not_automatic
from hf_rocm_patches.engine.declaration import Patch
from hf_rocm_patches.engine.gating import Verdict, obstacle
from hf_rocm_patches.engine.installed import load_patches, release_of
from hf_rocm_patches.engine.log import say
from hf_rocm_patches.engine.states import PatchStatus, State
from hf_rocm_patches.engine.targets import Target
from hf_rocm_patches.engine.wrapping import Layer, MissingTargetError

# Held only while nothing is imported: a thread that is importing a library waits for it inside that import.
_lock = threading.RLock()


class Registry:
    def __init__(self, patches: dict[str, Patch]) -> None:
        self.patches = patches
        self.why_not_automatic = why_not_automatic()
        self._choices: dict[str, bool] = {}  # From apply() and revert().
        self._layers: dict[str, dict[Target, Layer]] = {patch_id: {} for patch_id in patches}
        self._failures: dict[str, str] = {}
        self._warned_libraries: set[str] = set()
        self._late = False

    def activate(self) -> None:
        if self.why_not_automatic is None:
            self._watch(self.patches.values())

    def apply(self, typed_ids: Sequence[str]) -> list[PatchStatus]:
        chosen = self.select(typed_ids)
        wanted = [patch for patch in chosen if typed_ids or self._is_default(patch)]
        self._choices.update({patch.id: True for patch in wanted})
        self._late = True
        self._watch(wanted)
        return [self.status_of(patch) for patch in chosen]

    def revert(self, typed_ids: Sequence[str]) -> list[PatchStatus]:
        chosen = self.select(typed_ids)
        with _lock:
            for patch in chosen:
                self._choices[patch.id] = False
                for layer in self._layers[patch.id].values():
                    layer.enabled = False
        return [self.status_of(patch) for patch in chosen]

    def status(self) -> list[PatchStatus]:
        return [self.status_of(patch) for patch in self.patches.values()]

    def select(self, typed_ids: Sequence[str]) -> list[Patch]:
        """The named patches, or all of them."""
        chosen = dict.fromkeys(ids.resolve(typed, self.patches) for typed in typed_ids) or self.patches
        return [self.patches[patch_id] for patch_id in chosen]

    def status_of(self, patch: Patch) -> PatchStatus:
        state, reason = self._verdict(patch)
        if patch.when and state in (State.ACTIVE, State.READY):
            reason += f"; acts only {patch.when}"
        pin = patch.releases
        return PatchStatus(
            id=patch.id,
            state=state,
            reason=reason,
            library=patch.subject.name,
            installed=release_of(patch.subject),
            since=pin.since,
            fixed_in=pin.fixed_in,
            tested_through=pin.tested_through,
            evidence=patch.evidence.value,
            upstream=patch.upstream,
        )

    def _verdict(self, patch: Patch) -> Verdict:
        if patch.id in self._failures:
            return Verdict(State.FAILED, self._failures[patch.id])
        if layers := [layer for layer in self._layers[patch.id].values() if layer.enabled]:
            if name := next(filter(None, (layer.bypassed_at() for layer in layers)), None):
                return Verdict(State.OVERRIDDEN, f"something else replaced {name}")
            return Verdict(State.ACTIVE, f"wraps {', '.join(layer.target.name for layer in layers)}")
        return self._obstacle(patch) or Verdict(State.READY, "applies on import")

    def _obstacle(self, patch: Patch) -> Verdict | None:
        forced = patch.id in ids.listed_in(ids.ENABLE, self.patches)
        choice = self._choices.get(patch.id)
        if patch.id in ids.listed_in(ids.DISABLE, self.patches):
            return Verdict(State.DISABLED, f"listed in {ids.DISABLE}")
        if choice is False:
            return Verdict(State.DISABLED, "reverted")
        found = obstacle(patch, release_of(patch.subject), forced=forced)
        if choice is None and (found is None or found.state is State.UNTESTED):
            if not self._is_default(patch):
                return Verdict(State.DISABLED, f"opt-in: set {ids.ENABLE}={patch.id}")
            if self.why_not_automatic and found is None:
                return Verdict(State.DISABLED, "activation is off; see apply()")
        return found

    def _is_default(self, patch: Patch) -> bool:
        return not patch.opt_in or patch.id in ids.listed_in(ids.ENABLE, self.patches)

    def _watch(self, patches: Iterable[Patch]) -> None:
        by_package: dict[str, list[Patch]] = {}
        for patch in patches:
            by_package.setdefault(patch.subject.package, []).append(patch)
        for package, group in by_package.items():
            finished = partial(self._contained, group, partial(self._hook_targets, package, group))
            if hooks.is_namespace(package):
                finished()
            else:
                hooks.when_package_imported(package, finished)

    def _hook_targets(self, package: str, patches: list[Patch]) -> None:
        self._warn_if_untested(patches)
        for patch in patches:
            for target in patch.fixes:
                install = partial(self._contained, [patch], partial(self._install, patch, target))
                hooks.when_module_imported(target.module, package, install)

    def _warn_if_untested(self, patches: list[Patch]) -> None:
        verdicts = {patch.id: self._obstacle(patch) for patch in patches}
        reasons = {key: found.reason for key, found in verdicts.items() if found and found.state is State.UNTESTED}
        library = patches[0].subject.name
        if reasons and library not in self._warned_libraries:
            self._warned_libraries.add(library)
            reason, listed = next(iter(reasons.values())), ",".join(reasons)
            say(logging.WARNING, f"{reason}, so its patches stand down. {ids.ENABLE}={listed} forces them.")

    def _install(self, patch: Patch, target: Target) -> None:
        if self._obstacle(patch):
            return
        with _lock:
            layers = self._layers[patch.id]
            if patch.id in self._failures:
                return
            if target not in layers:
                try:
                    layers[target] = Layer(target, patch.fixes[target])
                except MissingTargetError:
                    if target.optional:
                        return
                    raise
                layers[target].install(late=self._late)
            layers[target].enabled = True

    def _contained(self, patches: list[Patch], step: Callable[[], None]) -> None:
        """Hooks run inside the user's import. This is the one place that keeps their errors out of it."""
        try:
            step()
        except Exception as error:  # noqa: BLE001
            with _lock:
                newly_failed = [patch.id for patch in patches if patch.id not in self._failures]
                for patch_id in newly_failed:
                    self._failures[patch_id] = f"{type(error).__name__}: {error}"
                    for layer in reversed(self._layers[patch_id].values()):
                        layer.remove()
            if newly_failed:
                say(logging.WARNING, f"could not install {', '.join(newly_failed)}: {self._failures[newly_failed[0]]}")


_registry: Registry | None = None
_loading = threading.local()


def registry() -> Registry:
    """The process's one registry. Where activation is automatic, its hooks are in place from the first call on."""
    global _registry
    if _registry is None:
        if getattr(_loading, "patches", False):
            raise RuntimeError("a module that declares patches cannot call hf_rocm_patches while it is being loaded")
        _loading.patches = True
        try:
            patches = load_patches()
        finally:
            _loading.patches = False
        with _lock:
            _registry = _registry or Registry(patches)
    if _boot.watched:
        # Threads that get here together each do this, so that none goes on unpatched. It is idempotent.
        _registry.activate()
        _boot.watched.clear()
    return _registry


def activate() -> None:
    """Called by the start-up trigger when a watched package has been imported."""
    if not getattr(_loading, "patches", False):  # Else a patch module imported it, and the outer call will see to it.
        registry()
