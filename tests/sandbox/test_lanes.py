import asyncio
import threading

from shortlist.sandbox.sandbox import Lane


def test_one_tenant_cannot_fill_a_lane_that_has_spare_workers():
    lane, release, started = Lane(None, 1, workers=2, spare=1), threading.Event(), []

    def stuck(lane):
        started.append(lane)
        assert release.wait(60)

    async def run():
        crowd = [asyncio.create_task(lane.submit(stuck, "busy")) for _ in range(5)]
        while len(started) < 2:
            await asyncio.sleep(0.01)
        assert await lane.submit(lambda lane: len(started), "other") == 2
        release.set()
        await asyncio.gather(*crowd)

    asyncio.run(run())
    lane.close()
    assert len(started) == 5
