"""A run's rounds and evaluations as TensorBoard's event files, written while it trains."""

import contextlib
import logging
import statistics
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from tensorboard.summary import Writer

from steadfed_runtime import events

_SUMS = ("seconds", "bytes_up", "bytes_down", "radius")
_COUNTS = ("missing", "rejected", "clipped", "far", "barred")


class _Scalars(logging.Handler):
    def __init__(self, writer: Writer, honest: Collection[str]) -> None:
        super().__init__()
        self._writer, self._honest = writer, honest

    def emit(self, record: logging.LogRecord) -> None:
        fields: dict[str, Any] = getattr(record, "fields", {})
        if fields.get("event") == "round":
            found = {f"round/{key}": fields.get(key) for key in _SUMS}
            found |= {f"clients/{key}": len(fields[key]) for key in _COUNTS}
        elif fields.get("event") == "evaluation":
            found = {f"test/{name}": self._mean(claims) for name, claims in fields["metrics"].items()}
            found["train/loss"] = self._mean(fields["train_loss"])
        else:
            return
        for tag, value in found.items():
            if value is not None:
                self._writer.add_scalar(tag, value, fields["round"])
        if fields["event"] == "evaluation":
            self._writer.flush()

    def _mean(self, claims: Mapping[str, float]) -> float | None:
        values = [claims[name] for name in self._honest if name in claims]
        return statistics.fmean(values) if values else None


@contextlib.contextmanager
def recording(folder: Path, honest: Collection[str]) -> Iterator[None]:
    """Scores are means over the `honest` clients."""
    with contextlib.closing(Writer(str(folder))) as writer, events.listening(_Scalars(writer, honest), logging.DEBUG):
        yield
