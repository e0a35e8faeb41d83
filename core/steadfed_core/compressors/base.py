"""What every compressor is: settings that give a codec for each reply."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from numpy.typing import NDArray

from steadfed_core.chains import Chain
from steadfed_core.deferred import Tensor, torch
from steadfed_core.settings.variant import Variant
from steadfed_core.vectors import Buffer

if TYPE_CHECKING:
    from steadfed_core.settings.federation import Federation

Payload = NDArray[np.uint8]


class Codec(ABC):
    """The format of one reply. The coordinator decodes only a payload of `size` bytes that passed both checks."""

    @property
    @abstractmethod
    def size(self) -> int:
        """The exact length of a payload, in bytes."""

    @abstractmethod
    def encode(self, vector: Tensor, seed: int) -> Buffer:
        """`seed` is the client's own, for rounding."""

    @abstractmethod
    def decode(self, payload: Payload, device: "torch.device") -> Tensor:
        """The float32 vector that the defence sees: d values, or only the `common_coordinates`."""

    def is_well_formed(self, payload: Payload) -> bool:
        """Whether `decode` can take it. The bytes may be anything that an attacker likes."""
        return True

    def is_finite(self, payload: Payload) -> bool:
        """Whether it decodes to finite values. A codec may know a quicker way than this."""
        return bool(self.decode(payload, torch.device("cpu")).isfinite().all())

    @property
    def is_plain(self) -> bool:
        """Whether a payload is already the vector that `decode` gives."""
        return False

    def common_coordinates(self, device: "torch.device") -> Tensor | None:
        """The coordinates that every reply of the round holds; None if they decode to all d."""
        return None

    def encode_as_decoded(self, values: Tensor, seed: int) -> Buffer:
        """For an attacker: encodes a float64 vector that has the length of a decoded one."""
        return self.encode(values.float(), seed)


class Compressor(Variant):
    """Compresses the replies of usual rounds. Those of opening and full rounds go whole."""

    is_lossless: ClassVar[bool] = False

    @abstractmethod
    def codec(self, d: int, mask_seed: int, *, half: bool) -> Codec:
        """For a vector of `d` values. `half` is `wire_type: bfloat16`."""

    def outgoing(self, codec: Codec, seed: int) -> Chain:
        """What happens to a vector just before `codec.encode(vector, seed)`. A full round resets its state."""
        return {}

    def mask_label(self, client: str) -> str | None:
        """Clients with the same label get the same secret `mask_seed` in a round. With None it is 0."""
        return None

    def common_count(self, d: int) -> int | None:
        """How many `common_coordinates` a round has. They must be the protocol's `mask`."""
        return None

    def change_codec(self, count: int) -> Codec | None:
        """With `common_count`: how a step at that many coordinates goes down. With None the new values do, exactly."""
        return None

    @property
    def is_scattered(self) -> bool:
        """Whether each reply is zero outside coordinates of its own."""
        return False

    def stretch(self, d: int) -> float:
        """About how many times longer than the vector a decoded reply is."""
        return 1.0

    def check(self, federation: "Federation") -> None:
        """Raises SettingError if it cannot work with the other settings."""


def seeded(device: "torch.device", seed: int) -> "torch.Generator":
    return torch.Generator(device if device.type == "cuda" else "cpu").manual_seed(seed)
