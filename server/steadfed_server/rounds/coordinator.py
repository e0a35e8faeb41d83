"""The sequence of rounds. Both transports drive it, and so give the same weights.

A round is a transaction: it, and the evaluation that follows it, count once its checkpoint is written.
"""

import logging
import statistics
import time
from collections.abc import Callable, Collection, Generator, Iterator
from dataclasses import replace
from functools import partial
from typing import TypeVar

import torch

from steadfed_core import contracts, scaling
from steadfed_core.errors import DivergedError, listing
from steadfed_core.methods.values import RoundKind
from steadfed_core.models.shared import SharedModel
from steadfed_core.randomness import derive, derive_seed, generator
from steadfed_core.settings.federation import Federation
from steadfed_runtime import events
from steadfed_runtime.models import shared_model
from steadfed_runtime.wire import federation_pb2 as pb
from steadfed_runtime.wire.framing import Task
from steadfed_runtime.wire.kinds import ROUND_KINDS, task_kind
from steadfed_server.rounds import advance, cohorts, noisy, patience, roster, scale
from steadfed_server.rounds.downlink import Downlink
from steadfed_server.rounds.exchange import Exchange, Reason, Scores, Summaries, Traffic, Updates
from steadfed_server.rounds.landing import Landing
from steadfed_server.store import progress
from steadfed_server.store.results import Record, byte_counts, median_claim, write_results
from steadfed_server.store.run_folder import EVALUATIONS, ROUNDS, START, RunFolder
from steadfed_server.store.start import load_start

_FAR = 3.0  # times the cohort's median distance from the aggregate

Asked = TypeVar("Asked", bound=Exchange)


class Coordinator:
    def __init__(
        self, federation: Federation, folder: RunFolder, device: torch.device, *, durable: bool, resumable: bool = True
    ) -> None:
        self.federation = self._study = self._wanted = federation
        self.on_round: Callable[[Record, Record | None], object] = lambda _record, _evaluation: None
        self._folder, self._secret = folder, folder.secret
        self._device, self._durable, self._resumable = device, durable, resumable
        shared = shared_model(federation.model, federation.data, federation.seed, device)
        self.plan = federation.plan(derive(folder.secret, "run")[:8].hex(), shared.fingerprint, shared.frozen_hash)
        self.d = shared.d
        contracts.try_out(federation.compression, shared.x, half=federation.wire_type == "bfloat16")
        self._know_scaling: set[str] = set()
        self._landing = Landing()
        self._shapes = {name: view.shape for name, view in shared.named(shared.x).items()}
        self.progress = progress.load(folder.state, folder.first_roster, device) or self._first_progress(shared)
        self._downlink = Downlink(self.progress.state, self.plan, is_seeded=federation.start_from is None)
        if not self.finished:
            for log in (ROUNDS, EVALUATIONS):
                folder.truncate(log, self.progress.log_sizes.get(log, 0))

    def _first_progress(self, shared: SharedModel) -> progress.Progress:
        federation, x, agreed = self.federation, shared.x, None
        if federation.start_from is not None:
            x, agreed = load_start(self._folder.path / START, shared, federation.data)
        return replace(progress.Progress.initial(advance.start(federation, x), federation.names), scaling=agreed)

    @property
    def finished(self) -> bool:
        best = self.progress.best
        return self.progress.round == self.federation.rounds or bool(
            best and best.is_handed_out and self._is_out_of_patience(best)
        )

    def _is_out_of_patience(self, best: patience.Best) -> bool:
        return self.federation.patience is not None and best.stale >= self.federation.patience

    def set_roster(self, names: Collection[str]) -> None:
        """From the next exchange on; any thread may call it. Raises SettingError if the defence would not hold."""
        self._wanted = roster.with_members(self._study, names)

    @property
    def roster_changed(self) -> bool:
        """Since the open exchange was made. If so, and it ends short of its quorum, it is made again."""
        return self._wanted is not self.federation

    def _seat_the_roster(self) -> None:
        if self.roster_changed:
            self.federation = self._wanted
            self._folder.restate(self.federation)
        done, names = self.progress, self.federation.names
        if names != done.members:
            joined, left = sorted(set(names) - set(done.members)), sorted(set(done.members) - set(names))
            news = [f"{word} {listing(who)}" for word, who in (("with", joined), ("without", left)) if who]
            message = ", ".join([f"from round {done.round + 1} the roster has {len(names)} clients", *news])
            events.emit("roster", message, round=done.round + 1, joined=joined, left=left)
            done.seat(names, roster.reseat(done.state, done.members, names))

    def _ask(self, make: Callable[[], Asked], traffic: Traffic) -> Generator[Exchange, None, Asked]:
        while True:
            self._seat_the_roster()
            exchange = make()
            exchange.attendance = roster.attendance(self.federation)
            yield exchange
            progress.add_traffic(traffic, exchange.traffic)
            if not (exchange.is_short and self.roster_changed):
                return exchange

    def exchanges(self) -> Iterator[Exchange]:
        """The transport completes each exchange before it asks for the next."""
        every = self.federation.evaluate_every or max(1, self.federation.rounds // 10)
        scored = self.federation.scored_round
        if self.federation.final_fit and not self.federation.has_final_fit:
            events.warn("note", "under patience the run's length is not known beforehand, so there is no final_fit")
        while not self.finished:
            number, began, traffic, evaluations = self.progress.round + 1, time.perf_counter(), Traffic(), []
            if self.progress.best is not None:
                self.progress.best = replace(self.progress.best, is_handed_out=False)
            try:
                rejected = yield from self._agree_on_scaling(traffic)
                record = yield from self._train(number, traffic)
                record["rejected"] = rejected | record["rejected"]
                if number in (scored, self.federation.rounds) or (number % every == 0 and number < scored):
                    evaluations = yield from self._evaluate(number, traffic, record)
            except DivergedError as error:
                raise DivergedError(
                    f"the run diverged in round {number}: {error}.\nLower method.lr, standardize the data, or, "
                    "if some clients may be attacking, set method.clip and a robust defence."
                ) from None
            record |= {**byte_counts(traffic), "seconds": time.perf_counter() - began, "time": time.time()}
            self._commit(record, evaluations, traffic)

    def _agree_on_scaling(self, traffic: Traffic) -> Generator[Exchange, None, dict[str, Reason]]:
        """Once, before the first round. Returns who was rejected."""
        rejected, heard, size = dict[str, Reason](), 0, scaling.summary_bytes(self.federation.data)

        def make() -> Summaries:
            return Summaries(self.federation.names, size, at_least=heard + 1)

        def ask(make: Callable[[Federation], Asked]) -> Generator[Exchange, None, Asked]:
            return self._ask(lambda: make(self.federation), traffic)

        while self.federation.data.awaits_scaling and self.progress.scaling is None:
            if self.federation.privacy is not None:
                self.progress.scaling, rejected = yield from noisy.agree(self.federation, ask)
                break
            exchange = yield from self._ask(make, traffic)
            rejected |= exchange.rejected
            try:
                self.progress.scaling = scale.agree(self.federation, exchange)
            except scale.DisputeError as dispute:
                heard = len(exchange.accepted)
                events.warn("waiting", f"{dispute}; asking again, and waiting for {listing(exchange.missing)}")
        return rejected

    def _updates(self, number: int) -> Updates:
        federation = self.federation
        kind = advance.next_round(federation, self.progress.state, generator(self._secret, "coin", number).random())
        stage = federation.sampling_stage(kind)
        cohort = cohorts.sample(federation, kind, generator(self._secret, "cohort", number))
        seeds = {name: self._mask_seed(number, kind, name) for name in cohort}
        codecs = {name: self.plan.codec(self.d, kind, seed) for name, seed in seeds.items()}
        tasks = self._task_maker(number, task_kind(kind), seeds)
        exchange = Updates(number, task_kind(kind), codecs, stage.quorum, tasks, self._landing)
        exchange.enough = max(stage.quorum, stage.vectors_needed)
        return exchange

    def _train(self, number: int, traffic: Traffic) -> Generator[Exchange, None, Record]:
        exchange = yield from self._ask(partial(self._updates, number), traffic)
        self._note_replies(exchange)
        federation, state, cohort = self.federation, self.progress.state, exchange.cohort
        kind = ROUND_KINDS[exchange.kind]
        stage, seed = federation.sampling_stage(kind), self._mask_seed(number, kind, cohort[0])
        record: Record = {
            "round": number,
            "kind": kind.name.lower(),
            "cohort": cohort,
            "missing": exchange.missing,
            "rejected": dict(sorted(exchange.rejected.items())),
            "clipped": [],
            "far": [],
            "barred": [],
            "radius": None,
            "failed": exchange.is_short,
            "slow": exchange.left_behind,
            "reply_seconds": {name: round(seconds, 4) for name, seconds in sorted(exchange.seconds.items())},
        }
        if record["failed"]:
            return record
        names, vectors = exchange.take_vectors(stage.vectors_needed, self._device)
        mask = self.plan.codec(self.d, kind, seed).common_coordinates(self._device)
        replies = advance.as_replies(
            federation, kind, vectors, len(names), mask, generator(self._secret, "buckets", number)
        )
        step = advance.advance(federation, state, replies, names, number, self._secret)
        rounding = derive_seed(self._secret, "rounding", number)
        self.progress.state = self._downlink.advance(step.state, seed, step.changed, rounding)
        self._note_barred(step.barred, number)
        self.progress.last_accepted |= dict.fromkeys(names, number)
        clipped = [name for name, was in zip(names, step.clipped, strict=True) if was]
        limit = _FAR * statistics.median_low(step.distances)
        far = [name for name, distance in zip(names, step.distances, strict=True) if distance > limit > 0]
        return record | {"clipped": clipped, "far": far, "barred": list(step.barred), "radius": step.radius}

    def _note_barred(self, names: Collection[str], number: int) -> None:
        before = self.progress.barred_since
        self.progress.barred_since = {name: before.get(name, number) for name in names}
        if new := [name for name in names if name not in before]:
            events.emit(
                "barred",
                f"round {number}: the replies of {listing(new)} have kept pulling together against the rest, and are "
                "left out while that lasts. This is evidence, not a verdict",
                round=number,
                clients=new,
            )

    def _evaluate(self, number: int, traffic: Traffic, record: Record) -> Generator[Exchange, None, list[Record]]:
        """The round's evaluation. If it ends a run with `patience`, that of the best model follows."""
        is_last = number == self.federation.rounds
        if self.federation.patience is None:
            return [(yield from self._scores(number, pb.FINAL if is_last else pb.EVALUATE, traffic, record))]
        evaluation = yield from self._scores(number, pb.EVALUATE, traffic, record)
        latest = patience.Best(number, self.progress.state.x, evaluation.get("validation_loss", {}))
        best = patience.after_evaluation(self.progress.best, latest, scale.promised_liars(self.federation))
        self.progress.best = best
        if not (is_last or self._is_out_of_patience(best)):
            return [evaluation]
        why = f"{best.stale} evaluations have shown no gain" if best.stale else "it is the best"
        message = f"round {number}: ending with the model of round {best.round}, as {why}"
        events.emit("patience", message, round=number, best_round=best.round)
        self._downlink.end_with(best.x)
        final = yield from self._scores(number, pb.FINAL, traffic, record)
        self.progress.best = replace(best, is_handed_out=True)
        return [evaluation, final | {"round": best.round, "kept": True}]

    def _scores(
        self, number: int, kind: pb.Kind, traffic: Traffic, record: Record
    ) -> Generator[Exchange, None, Record]:
        def make() -> Scores:
            federation, tasks = self.federation, self._task_maker(number, kind, {})
            scores = Scores if self.plan.privacy is None else partial(noisy.NoisyScores, self.plan)
            return scores(number, kind, federation.names, federation.measured, tasks, roster.attendance(federation))

        exchange = yield from self._ask(make, traffic)
        self._note_replies(exchange)
        record["rejected"] = dict(sorted((exchange.rejected | record["rejected"]).items()))
        return {"round": number, **exchange.claims(), "missing": exchange.missing}

    def _mask_seed(self, number: int, kind: RoundKind, name: str) -> int:
        label = None if kind.is_full else self.federation.compression.mask_label(name)
        return 0 if label is None else derive_seed(self._secret, "mask", number, label)

    def _task_maker(self, number: int, kind: pb.Kind, seeds: dict[str, int]) -> Callable[[str, bool], Task]:
        def make(name: str, whole: bool) -> Task:
            model, payload = self._downlink.model_for(name, kind, whole=whole)
            agreed = self.progress.scaling
            with_scaling = agreed is not None and (whole or name not in self._know_scaling)
            if agreed is not None and with_scaling:
                payload = [scaling.pack(agreed), *payload]
            head = pb.Task(
                scaling=with_scaling,
                round=number,
                kind=kind,
                last_accepted=self.progress.last_accepted[name],
                mask_seed=seeds.get(name, 0),
                model=model,
                size=sum(map(len, payload)),
            )
            return Task(head, payload)

        return make

    def _note_replies(self, exchange: Exchange) -> None:
        for name in exchange.accepted:
            self._downlink.confirm(name)
        self._know_scaling |= exchange.accepted
        # One cohort may be mostly attackers; most of the roster cannot be.
        broken = self.progress.not_finite
        broken -= exchange.accepted
        broken |= {name for name, reason in exchange.rejected.items() if reason is Reason.NOT_FINITE}
        if 2 * len(broken) > len(self.progress.members):
            raise DivergedError("most clients report numbers that are not finite")

    def _commit(self, record: Record, evaluations: list[Record], traffic: Traffic) -> None:
        done, evaluation = self.progress, next(iter(evaluations), None)
        done.round = record["round"]
        done.failed_rounds += record["failed"]
        done.seconds += record["seconds"]
        done.count(traffic)
        for log, entries in ((ROUNDS, [record]), (EVALUATIONS, evaluations)):
            for entry in entries:
                done.log_sizes[log] = self._folder.append(log, entry, durable=self._durable)
        if self._resumable:
            progress.save(self._folder.state, done, durable=self._durable)
        self._announce(record, evaluation)
        self.on_round(record, evaluation)

    def _announce(self, record: Record, evaluation: Record | None) -> None:
        label = f"round {record['round']} of {self.federation.rounds}"
        fields = {
            key: value for key, value in record.items() if key not in ("bytes_by_client", "reply_seconds", "time")
        }
        if record["failed"]:
            events.warn("round", f"{label} failed: too few valid replies", **fields)
        else:
            events.emit("round", label, level=logging.DEBUG, **fields)
        if evaluation is not None and record["round"] <= self.federation.scored_round:
            metric = median_claim(evaluation["metric"])
            shown = "unknown" if metric is None else f"{metric:.4g}"
            message = f"{label}: the median claimed {self.federation.headline.name} is {shown}"
            events.emit("evaluation", message, median=metric, **evaluation)

    def conclude(self, farewell: Traffic, counted: str) -> Record:
        progress.tidy(self._folder.state)
        return write_results(self._folder, self.progress, self.plan, self._shapes, farewell, counted)
