"""The offers that a site has received, and its decisions on them, as files under STATE/consent.

The running site writes the policy and the offers. `steadfed site` writes the decisions, from another process.
"""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar

from pydantic import BaseModel, ValidationError

from steadfed_core.errors import InputError, ProtocolError, listing
from steadfed_core.settings.offer import Offer, check_study_name
from steadfed_core.settings.plugin import Plugin
from steadfed_core.settings.pretrained import Pretrained
from steadfed_runtime import events, storage
from steadfed_runtime.terminal import literal
from steadfed_worker.consent.ledger import now
from steadfed_worker.consent.policy import Policy
from steadfed_worker.site import Consent, OwnCode

if TYPE_CHECKING:
    from steadfed_worker.privacy.account import Account

State = Literal["pending", "approved", "refused", "withdrawn"]

_MAX_OFFER_BYTES = 2**26


class Terms(BaseModel, frozen=True):
    """The policy in force, and the code that the site's command line names."""

    policy: Policy = Policy()
    source: Path | None = None  # the policy's file
    backbone: bool = False
    pretrained: str | None = None  # the name or the folder that it gives as --backbone
    plugins: tuple[str, ...] = ()
    account: Path | None = None  # of its privacy, if that is not in the usual place

    @property
    def has_folder(self) -> bool:
        return Path(self.pretrained or "").is_absolute()

    def would_fetch_unnamed(self, offer: Offer) -> bool:
        """Whether the study's model is one that neither the command line nor the policy names."""
        asked = offer.plan.model.backbone
        if not isinstance(asked, Pretrained) or self.has_folder or self.policy.names_model(offer.plan):
            return False
        return self.pretrained not in (asked.name, asked.repository)

    def objections(self, offer: Offer) -> Iterator[str]:
        yield from self.policy.objections(offer.plan)
        if isinstance(offer.plan.model.backbone, Plugin) and not self.backbone:
            yield "it needs a custom backbone, and this site was started without --backbone"
        if isinstance(asked := offer.plan.model.backbone, Pretrained) and not (asked.can_be_fetched or self.has_folder):
            yield "its pretrained model comes from a folder, and this site was given none as --backbone"
        if unnamed := [literal(each.name) for each in offer.plan.plugins if each.name not in self.plugins]:
            yield f"it needs the code {listing(unnamed)}, which this site was not given as --plugin"


class Received(BaseModel, frozen=True):
    offer: Offer
    hub: str
    over: bool = False


class Decision(BaseModel, frozen=True):
    state: State
    offer: Offer  # as it stood then
    time: str


class _Shown(BaseModel, frozen=True):
    digest: str


@dataclass(frozen=True)
class Standing:
    """`reason` tells nothing of the rows, so the coordinator may hear it."""

    state: State
    digest: str
    reason: str
    offer: Offer  # the one that was judged


_NO_TERMS = Terms()
_Record = TypeVar("_Record", Terms, Received, Decision, _Shown)
_FOLDERS = {Received: "offers", Decision: "decisions", _Shown: "shown"}


class Desk:
    def __init__(self, state: Path) -> None:
        self.state, self._folder = state, state / "consent"
        self._read: dict[Path, tuple[tuple[int, ...], Any]] = {}
        self._standings: dict[str, tuple[tuple[object, ...], Standing]] = {}

    @classmethod
    def open(cls, state: Path, policy: Path | None, code: OwnCode | None = None, account: Path | None = None) -> Self:
        """Puts a policy file in force. Without one, an earlier policy's limits stay, and approval is by hand."""
        desk, code = cls(state), code or OwnCode()
        if policy is not None:
            rules = Policy.read(policy)
        elif (rules := desk.policy.model_copy(update={"approve": "manual"})) != Policy():
            events.warn("note", "there is no --policy, so the last one's limits stay, and studies are approved by hand")
        source = None if policy is None else policy.absolute()
        account = desk._terms.account if account is None else account.absolute()
        terms = Terms(policy=rules, source=source, plugins=code.plugins, account=account)
        named = {"pretrained": code.backbone} if isinstance(code.backbone, str) else {"backbone": bool(code.backbone)}
        desk._store(terms.model_copy(update=named))
        return desk

    @property
    def exists(self) -> bool:
        return self._path(Terms).exists()

    @property
    def policy(self) -> Policy:
        return self._terms.policy

    def edited_policy(self) -> Path | None:
        """The policy's file, if it now says something else. It is read at a start, never while it is half saved."""
        if (source := self._terms.source) is None or not os.access(source, os.R_OK):
            return None
        try:
            return None if Policy.read(source) == self.policy else source
        except InputError:
            return source

    @property
    def account(self) -> "Account":
        from steadfed_worker.privacy.account import ACCOUNT, Account

        return Account(self._terms.account or self.state / ACCOUNT)

    @property
    def _terms(self) -> Terms:
        return self._load(Terms) or _NO_TERMS

    def studies(self) -> list[str]:
        return sorted(path.stem for path in (self._folder / _FOLDERS[Received]).glob("*.json"))

    def receive(self, study: str, offer: bytes | Offer, hub: str) -> Standing:
        """The name and the offer are the coordinator's, and so are not trusted."""
        if isinstance(offer, bytes):
            if len(offer) > _MAX_OFFER_BYTES:
                raise ProtocolError("an offer is too large")
            try:
                offer = Offer.model_validate_json(offer)
            except ValidationError:
                raise ProtocolError("an offer is not one that this release understands") from None
        try:
            check_study_name(study)
        except InputError:
            raise ProtocolError("a study's name is not valid") from None
        known = self._load(Received, study)
        if known is None or (known.offer.digest, known.hub, known.over) != (offer.digest, hub, False):
            self._store(Received(offer=offer, hub=hub), study)
        return self.standing(study)

    def close(self, study: str) -> None:
        if study in self.studies() and not (known := self.received(study)).over:
            self._store(known.model_copy(update={"over": True}), study)

    def received(self, study: str) -> Received:
        if (found := self._load(Received, study)) is None:
            known = f"It has {listing(studies)}." if (studies := self.studies()) else "None has been offered yet."
            raise InputError(f"{self.state} has no study {study}. {known}")
        return found

    def decision(self, study: str) -> Decision | None:
        return self._load(Decision, study)

    def objections(self, offer: Offer) -> list[str]:
        found, plan, limit = list(self._terms.objections(offer)), offer.plan, self.policy.max_epsilon
        if found or plan.privacy is None or limit is None:
            return found
        return list(filter(None, [self.account.objection(plan.run_id, plan.privacy, limit)]))

    def standing(self, study: str) -> Standing:
        """It costs three `stat` calls while nothing changes."""
        records = self._terms, self.received(study), self.decision(study)
        if study not in self._standings or any(
            a is not b for a, b in zip(records, self._standings[study][0], strict=True)
        ):
            offer = records[1].offer
            state, reason = _judge(records[0], offer, records[2], self.objections(offer))
            self._standings[study] = records, Standing(state, offer.digest, reason, offer)
        return self._standings[study][1]

    def show(self, study: str) -> Received:
        """The offer, for someone to read. From now on it is the only one that `approve` accepts."""
        received = self.received(study)
        self._store(_Shown(digest=received.offer.digest), study)
        return received

    def approve(self, study: str, digest: str | None = None) -> Received:
        """`digest` is that of the offer that was read; by default, of the one last shown, if any was."""
        received, shown = self.received(study), self._load(_Shown, study)
        if digest is None and shown is not None:
            digest = shown.digest
        if digest is not None and digest != received.offer.digest:
            raise InputError(
                f"{study} is not what you read, so it was not approved. "
                f"Read it again with `steadfed site show {self.state} {study}`."
            )
        if objections := self.objections(received.offer):
            raise InputError(
                f"{study} was not approved, since {'; '.join(objections)}. "
                "To allow it, change the policy and start the site again."
            )
        self._store(Decision(state="approved", offer=received.offer, time=now()), study)
        return received

    def decline(self, study: str, state: Literal["refused", "withdrawn"]) -> None:
        """It holds however the study changes, until it is approved by hand."""
        self._store(Decision(state=state, offer=self.received(study).offer, time=now()), study)

    def _path(self, kind: type[_Record], study: str = "") -> Path:
        if kind is Terms:
            return self._folder / "policy.json"
        return self._folder / _FOLDERS[kind] / f"{check_study_name(study)}.json"

    def _store(self, record: _Record, study: str = "") -> None:
        path = self._path(type(record), study)
        with storage.writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
        storage.write_json(path, record.model_dump(mode="json", by_alias=True))

    def _load(self, kind: type[_Record], study: str = "") -> _Record | None:
        path = self._path(kind, study)
        try:
            status = path.stat()
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}.") from None
        version = status.st_ino, status.st_mtime_ns, status.st_size
        if path not in self._read or self._read[path][0] != version:
            try:
                self._read[path] = version, kind.model_validate(storage.read_json(path))
            except ValidationError:
                raise storage.DamagedFileError(f"{path} is damaged.") from None
        found: _Record = self._read[path][1]
        return found


def lone_consent(state: Path, policy: Path | None, code: OwnCode, account: Path | None = None) -> Consent | None:
    """For `worker`, whose one study is named `run`. Once it has had a policy, leaving the flag out frees nothing."""
    if policy is None and not Desk(state).exists:
        return None
    return Consent(Desk.open(state, policy, code, account).state, "run", offered_on_joining=True)


def _judge(terms: Terms, offer: Offer, decision: Decision | None, objections: list[str]) -> tuple[State, str]:
    """A no from either the owner or the policy outweighs the other's yes."""
    if decision is not None and decision.state != "approved":
        return decision.state, "by hand"
    if objections:
        return "refused", "; ".join(objections)
    if decision is not None and decision.offer.covers(offer):
        return "approved", "by hand"
    if terms.policy.approve == "auto" and terms.would_fetch_unnamed(offer):
        return "pending", "it awaits a decision, since `models` does not name its pretrained model"
    if terms.policy.approve == "auto":
        return "approved", "by the policy"
    return "pending", "it awaits a decision" if decision is None else "it has changed since it was approved"
