"""A job that ended quietly although its ranks made different numbers of collectives."""

from collections import defaultdict

from pytracer.analysis import wording as say
from pytracer.analysis.finding import Finding, Findings, Kind
from pytracer.analysis.model import GroupState, Job
from pytracer.analysis.model.paths.divergence import find_divergence
from pytracer.analysis.rules.blame import blame_minority
from pytracer.analysis.rules.rule import rule
from pytracer.analysis.wording.repeated_calls import CallsAround, hidden_position
from pytracer.common.message import N_, _, _n, name_ranks


@rule("mismatch.call_count")
def call_count(job: Job) -> Findings:
    # A rank that is held in its own code needs the call, so there it is the absent who skipped it.
    waiters = (job.ranks[rank] for blocked in job.wait_graph.stalled for rank in blocked.waiters)
    if not all(state.is_destroying for state in waiters):
        return
    for group in job.groups:
        members = group.members.values()
        states = (job.ranks[member.rank] for member in members)
        ended = all(state.left_cleanly or state.is_destroying for state in states)
        comparable = group.group.aligned and all(member.exact for member in members)
        if ended and comparable and len({member.issued for member in members}) > 1:
            yield from _finding(job, group)
            return


def _finding(job: Job, group: GroupState) -> Findings:
    by_count: dict[int, list[int]] = defaultdict(list)
    for member in group.members.values():
        by_count[member.issued].append(member.rank)
    seq, fewest = min(by_count) + 1, by_count[min(by_count)]
    ahead = group.members[by_count[max(by_count)][0]]
    if (call := job.collective_at(ahead, seq)) is None:
        return
    issuers = [member.rank for member in group.members.values() if member.issued >= seq]
    if len(issuers) < len(fewest):
        ranks, summary = (
            issuers,
            N_("{Ranks} made an extra call, {call}, that the others never made."),
        )
    else:
        ranks, summary = fewest, N_("{Ranks} skipped a call: only the others made {call}.")
    having, lacking = (
        CallsAround(job, member, seq) for member in (ahead, group.members[fewest[0]])
    )
    if held := [rank for rank in group.members if job.ranks[rank].is_destroying]:
        outcome = _(
            "destroy_process_group, which waits for every queued call, holds {ranks}.", ranks=held
        )
    else:
        outcome = _("Every rank exited cleanly, so nothing reported it.")
    pair = sorted([fewest[0], ahead.rank], key=lambda rank: rank not in ranks)
    found = find_divergence(job, pair, [group], seq)
    hidden = (
        "" if found and found.explains and found.fork else hidden_position(having, lacking, True)
    )
    finding = Finding(
        Kind.MISMATCH,
        "proven",
        _(summary, ranks=ranks, call=say.position(group, call)),
        *blame_minority(list(by_count.values()), group.size, group.all_seen),
        group=group.ref,
        seq=seq,
        evidence=[
            say.came_from(ahead.process, call),
            hidden,
            outcome,
        ],
        next_steps=[_("Make every rank of the group issue the same collectives.")],
        table=[
            (name_ranks(own), _n("{count:,} collective", "{count:,} collectives", count))
            for count, own in list(by_count.items())[:5]
        ],
        began_ns=call.issued_ns,
    )
    yield say.with_cause(finding, found)
