"""Link profiles. Only lower bounds on time are asserted, so a busy machine cannot fail them."""

import asyncio
import time

import pytest

from steadfed import InputError
from steadfed_core.settings.link import LinkProfile
from steadfed_runtime.wire.options import Address
from steadfed_worker.transport.shaper import shaped
from support.experiments import run_small


async def echo_seconds(profile, data):
    async def echo(reader, writer):
        while piece := await reader.read(65536):
            writer.write(piece)
        writer.close()

    async with (
        await asyncio.start_server(echo, "127.0.0.1", 0) as server,
        shaped(Address(*server.sockets[0].getsockname()), profile) as address,
    ):
        began = time.monotonic()
        reader, writer = await asyncio.open_connection(address.host, address.port)
        writer.write(data)
        assert await reader.readexactly(len(data)) == data
        writer.close()
        return time.monotonic() - began


@pytest.mark.parametrize(
    ("profile", "at_least"),
    [
        ({"delay_ms": 100}, 0.19),
        ({"delay_ms": 100, "jitter_ms": 50}, 0.09),
        ({"mbit_per_s": 8}, 0.25),
        ({"outages": [{"at": 0, "seconds": 0.3}]}, 0.29),
    ],
)
def test_a_profile_slows_data_and_keeps_it_whole(profile, at_least):
    assert asyncio.run(echo_seconds(LinkProfile(**profile), bytes(range(256)) * 1000)) >= at_least


def test_a_profile_for_nobody_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"network\.0\.clients: there is no client-9"):
        run_small(tmp_path, {"network": [{"clients": ["client-9"]}]})
