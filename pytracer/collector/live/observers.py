"""What runs beside the saving of traces."""

from __future__ import annotations

import contextlib
from collections.abc import Callable

from pytracer.collector.collector import Observer
from pytracer.collector.hook.builder import HookBuilder
from pytracer.collector.live.abort import Abort
from pytracer.collector.live.announcer import Announcer
from pytracer.collector.live.boards import Board, StoreBoard
from pytracer.collector.live.bulletin import Bulletin
from pytracer.collector.live.family import Family
from pytracer.collector.live.follow import Live
from pytracer.collector.live.limits import Limits
from pytracer.collector.live.on_verdict import OnVerdict
from pytracer.collector.live.summaries import Summary
from pytracer.collector.options import Options
from pytracer.collector.source import SourceSaver
from pytracer.common.errors import PytracerError


class Watchers:
    """`say` prints to the user. Without one there are snapshots, but no verdicts."""

    def __init__(self, family: Family, options: Options, say: Callable[[str], None] | None):
        store = StoreBoard(family, options.upload) if options.upload else None
        board, announcer = store or Board(family), None
        if say and family.directory:
            command = OnVerdict(options.on_verdict, family.directory, say)
            bulletin = Bulletin(board, command if options.on_verdict else None)
            announcer = Announcer(family, board, bulletin, options.limits.abort_on, say)
        own = Summary(speaks=bool(say), acts=bool(options.on_verdict or options.limits.abort_on))
        self.live = live = Live(family, options.limits, board, announcer, own)
        self.abort = Abort(live, say)
        self.all: list[Observer] = [SourceSaver(), family, live.pulse, live.digests, live.watch]
        self.all += [*([store.uploader] if store else []), live, self.abort]
        if say and options.metrics_file:
            from pytracer.collector.live.metrics import Metrics

            self.all.append(Metrics(options.metrics_file, live))


def detached_observers() -> list[Observer]:
    options = Options(Limits())
    # There is nobody to tell, and a misspelt setting must not end a job.
    with contextlib.suppress(PytracerError):
        options = Options(Limits.given(abort_on=""))
        options = Options.given(options.limits)
    return [HookBuilder(), *Watchers(Family(), options, None).all]
