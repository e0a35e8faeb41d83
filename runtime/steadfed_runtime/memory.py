"""Running out of memory, as a message. It may strike anywhere, a user's own module included."""

import contextlib
import re
from collections.abc import Iterator

from steadfed_core.errors import RunError

# PyTorch has a type only for its own GPU allocator's failure. The driver's, cuBLAS's and the host's are RuntimeErrors.
_ON_GPU = re.compile(r"CUDA (error: )?out of memory|CU\w+_STATUS_\w*ALLOC\w*_FAILED")
_ON_HOST = "DefaultCPUAllocator: "
_AMOUNT = re.compile(r"to allocate ([\d.]+ \w+)")


@contextlib.contextmanager
def explaining_memory() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        cause: BaseException | None = error
        while cause is not None and (message := _explanation(cause)) is None:
            cause = cause.__cause__
        if cause is None:
            raise
        raise RunError(message) from None


def _explanation(error: BaseException) -> str | None:
    said = str(error) if isinstance(error, RuntimeError | MemoryError) else ""
    amount = f" when asked for {found[1]} more" if (found := _AMOUNT.search(said)) else ""
    less = "a lower method.batch_size or cohort.size, a smaller model, or fewer --processes or --jobs"
    if _ON_GPU.search(said):
        return f"the GPU ran out of memory{amount}.\nUse {less}; or another card, or --device cpu."
    if isinstance(error, MemoryError) or _ON_HOST in said:
        return f"this machine ran out of memory{amount}.\nUse {less}."
    return None
