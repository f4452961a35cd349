import asyncio
import resource

from rota.host.process.local import LocalProcess


async def test_child_is_reaped_after_descriptor_exhaustion():
    child = LocalProcess(["cat"], {})
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
    try:
        await asyncio.sleep(0)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    await child.send_all(b"all of it")
    assert await asyncio.wait_for(child.wait(), 10) == 0
    assert await child.stdout.read() == b"all of it"
