"""The phrases that rules and reports share. They import this package as `say`."""

from pytracer.analysis.wording.calls import data, group, options, position
from pytracer.analysis.wording.causes import inside_frameworks, suspect_from, with_cause
from pytracer.analysis.wording.processes import command, device, devices, ending, name, stance, who
from pytracer.analysis.wording.progress import signs_of_life
from pytracer.analysis.wording.quotes import first_line, quotes, short_list, trace_next_time
from pytracer.analysis.wording.stacks import (
    at,
    came_from,
    line,
    origin,
    path,
    place,
    site,
    source,
    stack,
)
from pytracer.analysis.wording.stalls import collective, lock, stack_table, stall
from pytracer.analysis.wording.waits import (
    advice_without_marks,
    awaited_elsewhere,
    blocked_in,
    chain,
    edges,
    stuck_elsewhere,
    too_early,
    transport_first,
    whereabouts,
)
