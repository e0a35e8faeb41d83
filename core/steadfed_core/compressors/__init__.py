"""How a reply becomes the bytes that cross the wire: `compression`."""

from typing import Annotated

from steadfed_core.compressors.base import Compressor
from steadfed_core.compressors.dense import NoCompression
from steadfed_core.compressors.quantize import Quantize
from steadfed_core.compressors.randk import RandK
from steadfed_core.compressors.topk import TopK
from steadfed_core.settings.variant import Family

AnyCompressor = Annotated[Compressor, Family(Compressor, globals(), open_to_plugins=True)]
