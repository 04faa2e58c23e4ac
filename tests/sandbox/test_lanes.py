import asyncio
import os
import sys
import threading

import pytest

from shortlist.constraints.kinds import KINDS, JsonSchema
from shortlist.errors import LimitExceeded
from shortlist.sandbox import masks
from shortlist.sandbox.sandbox import Lane, Route
from tests.support.matching import LIBRARIES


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


def test_work_that_overruns_side_by_side_moves_on_and_later_work_skips_that_lane():
    quick, slow, tried = Lane(None, 1, workers=2), Lane(None, 2), []
    route = Route([quick, slow])

    def long(lane):
        tried.append(lane)
        if lane is quick:
            raise LimitExceeded("too long")

    async def run():
        await asyncio.gather(route.submit(long), route.submit(long))
        await route.submit(long)

    asyncio.run(run())
    quick.close()
    slow.close()
    assert (tried.count(quick), tried.count(slow)) == (2, 3)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has a niceness per thread")
@pytest.mark.parametrize(
    "constraint",
    [
        *(kind.example() for kind in KINDS.values()),
        JsonSchema('{"type":"string","x-verbatim":true}'),
    ],
    ids=lambda constraint: constraint.kind,
)
def test_a_slow_compile_is_nice_and_its_masks_are_not(constraint, monkeypatch):
    compile, own, seen = type(constraint).compile, os.nice(0), []

    def watched(*arguments):
        seen.append(os.nice(0))
        return compile(*arguments)

    monkeypatch.setattr(masks, "_matchers", {})
    monkeypatch.setattr(type(constraint), "compile", watched)
    masks.Compile(constraint, "a b", niceness=5).run(LIBRARIES)
    assert seen == [min(own + 5, 19)] and os.nice(0) == own
    assert any(masks._matchers[masks.START].copy().allowed())
