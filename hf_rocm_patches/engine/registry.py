"""The state of every patch in this process, and the steps from "wanted" to "wrapped"."""

import logging
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial

from hf_rocm_patches.engine import ids
from hf_rocm_patches.engine.activation import why_not_automatic
from hf_rocm_patches.engine.catalogue import Catalogue, catalogue
from hf_rocm_patches.engine.declaration import Patch, Unloadable
from hf_rocm_patches.engine.gating import Verdict, is_carried, obstacle
from hf_rocm_patches.engine.imports import hooks
from hf_rocm_patches.engine.imports.keeping import keep_our_modules
from hf_rocm_patches.engine.imports.runs import after_each_run, before_each_run
from hf_rocm_patches.engine.installed import is_namesake, release_of
from hf_rocm_patches.engine.log import has_acted, say, say_here
from hf_rocm_patches.engine.status import PatchStatus, State
from hf_rocm_patches.engine.targets import Modules, Target
from hf_rocm_patches.engine.wrapping.layer import Layer, MissingTargetError, Switch
from hf_rocm_patches.engine.wrapping.modules_layer import ModulesLayer
from hf_rocm_patches.hardware.modules import spec_of

# Held only while no library is imported: a thread that is importing one waits for it inside that import.
_lock = threading.RLock()


class Registry:
    def __init__(self, patches: Catalogue) -> None:
        self.patches = patches
        self.why_not_automatic = why_not_automatic()
        self._choices: dict[str, bool] = {}  # From apply() and revert().
        self._layers = defaultdict[str, dict[Target, Layer | ModulesLayer]](dict)
        self._switches = defaultdict[str, Switch](Switch)
        self._failures: dict[str, str] = {}
        self._warned_releases: set[tuple[str, str | None]] = set()
        self._namesakes: dict[str, tuple[object, bool]] = {}
        self._activated = False
        # Another package's patch may be for a library that is in use already, by the program or by torch itself.
        self._late = bool(patches.declared_elsewhere)

    def activate(self) -> None:
        # Threads that get here together each do this, so that none goes on unpatched. It is idempotent.
        if self.why_not_automatic is None and not self._activated:
            for package in self.patches.packages:
                is_ours = all(patch.subject.package != package for patch in self.patches.declared_elsewhere.values())
                self._watch(package, partial(self.patches.patches_for, package), may_be_namespace=not is_ours)
            self._activated = True

    def apply(self, typed_ids: Sequence[str]) -> list[PatchStatus]:
        chosen = self.select(typed_ids)
        by_package = defaultdict[str, list[Patch]](list)
        for patch in chosen:
            if typed_ids or self._is_default(patch):
                self._choices[patch.id] = True
                by_package[patch.subject.package].append(patch)
        self._late = True
        for package, wanted in by_package.items():
            self._watch(package, wanted.copy, may_be_namespace=True)
        return [self.status_of(patch) for patch in chosen]

    def revert(self, typed_ids: Sequence[str]) -> list[PatchStatus]:
        chosen = self.select(typed_ids)
        with _lock:
            layers = [it for patch in chosen if self._switches[patch.id].on for it in self._layers[patch.id].values()]
            for patch in chosen:
                if patch.on_revert and self._switches[patch.id].on:
                    patch.on_revert()
                self._choices[patch.id] = self._switches[patch.id].on = False
        for layer in layers:
            if isinstance(layer, ModulesLayer):
                layer.catch_up()
        return [self.status_of(patch) for patch in chosen]

    def status(self) -> list[PatchStatus]:
        return [self.status_of(patch) for patch in self.patches.values()]

    def select(self, typed_ids: Sequence[str]) -> list[Patch]:
        """The named patches, or all of them."""
        chosen = dict.fromkeys(ids.resolve(typed, self.patches) for typed in typed_ids) or self.patches
        return [self.patches[patch_id] for patch_id in chosen]

    def status_of(self, patch: Patch) -> PatchStatus:
        state, reason = self._verdict(patch)
        pin, installed = patch.releases, release_of(patch.subject)
        if state in (State.ACTIVE, State.READY):
            if installed and is_carried(patch, installed):
                reason += f"; carried from {patch.subject.name} {pin.tested_through}"
            if patch.when:
                reason += f"; acts only {patch.when}"
        return PatchStatus(
            id=patch.id,
            state=state,
            reason=reason,
            library=patch.subject.name,
            installed=installed,
            since=pin.since,
            fixed_in=pin.fixed_in,
            tested_through=pin.tested_through,
            evidence=patch.evidence.value,
            upstream=patch.upstream,
            acted=has_acted(patch.id),
        )

    def is_missed(self, patch: Patch) -> bool:
        """Whether it stands down as untested, though it could have acted on this machine."""
        found = self._obstacle(patch)
        return found is not None and found.state is State.UNTESTED and self.could_act(patch)

    def could_act(self, patch: Patch) -> bool:
        try:
            return patch.could_act is None or patch.could_act()
        except Exception:  # noqa: BLE001 - it only decides what is shown, and in doubt that is
            return True

    def is_forced(self, patch: Patch) -> bool:
        """Whether it is on only because the user forces it on an untested release."""
        return not self._obstacle(patch) and bool(obstacle(patch, release_of(patch.subject), forced=False))

    def is_turned_off(self, patch_id: str) -> bool:
        return ids.is_listed(patch_id, ids.DISABLE) or self._choices.get(patch_id) is False

    def replacement_of(self, patch: Patch) -> str | None:
        """Says which of its targets no longer leads to it."""
        name = next(filter(None, (layer.bypassed_at() for layer in self._live_layers(patch))), None)
        return name and f"something else replaced {name}"

    def switch_of(self, patch_id: str) -> Switch:
        return self._switches[patch_id]

    def originals_of(self, patch: Patch) -> dict[Target, object]:
        """What each of its wrappers stands around."""
        with _lock:
            return {it.target: it.original for it in self._layers[patch.id].values() if isinstance(it, Layer)}

    def _live_layers(self, patch: Patch) -> list[Layer | ModulesLayer]:
        with _lock:
            return [layer for layer in self._layers[patch.id].values() if layer.target.module in sys.modules]

    def _verdict(self, patch: Patch) -> Verdict:
        if patch.id in self._failures:
            return Verdict(State.FAILED, self._failures[patch.id])
        if patch.on_import and self._switches[patch.id].on:  # Its targets only keep the setting up to date.
            return Verdict(State.ACTIVE, f"ran when {patch.subject.package} was imported")
        if (layers := self._live_layers(patch)) and self._switches[patch.id].on:
            if replaced := self.replacement_of(patch):
                return Verdict(State.OVERRIDDEN, replaced)
            return Verdict(State.ACTIVE, f"wraps {', '.join(layer.target.name for layer in layers)}")
        return self._obstacle(patch) or Verdict(State.READY, "applies on import")

    def _obstacle(self, patch: Patch) -> Verdict | None:
        forced = patch.id in ids.listed_in(ids.ENABLE, self.patches)
        choice = self._choices.get(patch.id)
        if patch.id in ids.listed_in(ids.DISABLE, self.patches):
            return Verdict(State.DISABLED, f"listed in {ids.DISABLE}")
        if isinstance(patch, Unloadable):
            return Verdict(State.FAILED, patch.cause)
        if choice is False:
            return Verdict(State.DISABLED, "reverted")
        if self._is_namesake(patch):
            return Verdict(State.ABSENT, f"the module {patch.subject.package} in use is not {patch.subject.name}")
        found = obstacle(patch, release_of(patch.subject), forced=forced)
        if choice is None and (found is None or found.state is State.UNTESTED):
            if not self._is_default(patch):
                return Verdict(State.DISABLED, f"opt-in: set {ids.ENABLE}={patch.id}")
            if self.why_not_automatic and found is None:
                return Verdict(State.DISABLED, "activation is off; see apply()")
        return found

    def _is_namesake(self, patch: Patch) -> bool:
        package = patch.subject.package
        if (spec := spec_of(package)) is None:
            return False
        if self._namesakes.get(package, (None,))[0] is not spec:
            known = [target.module for other in self.patches.patches_for(package) for target in other.ground]
            self._namesakes[package] = (spec, is_namesake(patch.subject, known))
        return self._namesakes[package][1]

    def _is_default(self, patch: Patch) -> bool:
        return not patch.opt_in or patch.id in ids.listed_in(ids.ENABLE, self.patches)

    def _watch(self, package: str, load: Callable[[], list[Patch]], *, may_be_namespace: bool) -> None:
        def finished() -> None:
            if patches := load():
                self._contained(patches, partial(self._hook_targets, package, patches))

        before_each_run(package, lambda: self._hook_early_targets(load()))
        if may_be_namespace and hooks.is_namespace(package):
            finished()
        else:
            hooks.when_imported(package, finished)

    def _hook_early_targets(self, patches: list[Patch]) -> None:
        for patch in patches:
            for target in patch.fixes:
                if isinstance(target, Modules):
                    self._contained([patch], partial(self._install, patch, target))
                elif target.early:
                    self._install_after_each_run(patch, target)

    def _hook_targets(self, package: str, patches: list[Patch]) -> None:
        self._warn_of_idle(patches)
        after_each_run(package, None, partial(self._contained, patches, partial(self._warn_of_idle, patches)))
        for patch in patches:
            for target in patch.fixes:
                install = partial(self._contained, [patch], partial(self._install, patch, target))
                hooks.when_submodule_imported(target.module, package, install)
            self._contained([patch], partial(self._run_on_import, patch))

    def _run_on_import(self, patch: Patch) -> None:
        if patch.on_import and patch.id not in self._failures and not self._obstacle(patch):
            patch.on_import()
            self._switches[patch.id].on = True

    def _warn_of_idle(self, patches: list[Patch]) -> None:
        for patch in patches:
            if isinstance(patch, Unloadable) and self._verdict(patch).state is State.FAILED:
                say_here(f"could not load {patch.id}: {patch.cause}")
        if missed := [patch for patch in patches if self.is_missed(patch)]:
            from hf_rocm_patches.engine.untested import how_to_test, what_is_unprotected

            release = (missed[0].subject.name, release_of(missed[0].subject))
            if release not in self._warned_releases:
                self._warned_releases.add(release)
                say(logging.WARNING, f"{what_is_unprotected(missed)} {how_to_test(missed)}")

    def _install_after_each_run(self, patch: Patch, target: Target) -> None:
        again = partial(self._contained, [patch], partial(self._install_again, patch, target))
        if not target.early:  # As the first time, the whole package finishes first.
            again = partial(hooks.when_imported, patch.subject.package, again)
        after_each_run(target.module, (patch.id, target), again)

    def _install(self, patch: Patch, target: Target) -> None:
        if not isinstance(target, Modules):
            self._install_after_each_run(patch, target)
        if self._obstacle(patch) or not (isinstance(target, Modules) or target.is_needed()):
            return
        with _lock:
            layers = self._layers[patch.id]
            if patch.id in self._failures:
                return
            if target not in layers:
                try:
                    layers[target] = self._layer(patch, target)
                except MissingTargetError:
                    if target.optional:
                        return
                    raise
                layers[target].install(late=self._late)
                self._switches[patch.id].may_bypass = None
            self._switches[patch.id].on = True
            layer = layers[target]
        if isinstance(layer, ModulesLayer):
            layer.catch_up()

    def _layer(self, patch: Patch, target: Target) -> Layer | ModulesLayer:
        fix, switch = patch.fixes[target], self._switches[patch.id]
        if isinstance(target, Modules):
            return ModulesLayer(target, fix, switch, partial(self._contained, [patch]))
        return Layer(target, fix, switch)

    def _install_again(self, patch: Patch, target: Target) -> None:
        with _lock:
            layers = self._layers[patch.id]
            if target in layers and not layers[target].survives():
                del layers[target]  # It stays around the old code, and still obeys the switch.
        self._install(patch, target)

    def _contained(self, patches: list[Patch], step: Callable[[], None]) -> None:
        """Hooks run inside the user's import. This is the one place that keeps their errors out of it."""
        try:
            step()
        except Exception as error:  # noqa: BLE001
            with _lock:
                newly_failed = [patch.id for patch in patches if patch.id not in self._failures]
                for patch_id in newly_failed:
                    self._failures[patch_id] = f"{type(error).__name__}: {error}"
                    self._switches[patch_id].on = False
                    for layer in reversed(self._layers[patch_id].values()):
                        layer.remove()
            if newly_failed:
                say_here(f"could not install {', '.join(newly_failed)}: {self._failures[newly_failed[0]]}")


_registry: Registry | None = None


def registry() -> Registry:
    """The process's one registry. Where activation is automatic, its hooks are in place from the first call on."""
    global _registry
    if _registry is None:
        keep_our_modules()
        patches = catalogue()
        with _lock:
            _registry = _registry or Registry(patches)
    _registry.activate()
    return _registry
