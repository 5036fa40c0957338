"""Every rule, by family. Of two findings that rank alike, the earlier rule's is the verdict."""

from pytracer.analysis.rules.failures import device_fault, logged_fault, rank_died
from pytracer.analysis.rules.fallback import calls, logs
from pytracer.analysis.rules.mismatch import (
    all_to_all,
    call_count,
    collective,
    send_recv,
    timed_out_ops,
    torch_debug_report,
    trimmed,
)
from pytracer.analysis.rules.performance import slow_stage, straggler
from pytracer.analysis.rules.startup import (
    comm_init,
    init_process_group,
    log_stops_early,
    never_launched,
    new_group,
    rendezvous,
)
from pytracer.analysis.rules.waits import (
    busy_rank,
    completion_unknown,
    deadlock,
    host_stall,
    lagging_dump,
    main_process_first,
    missing_rank,
    stuck_collective,
    stuck_device,
)
from pytracer.analysis.rules.warnings import (
    clock_offset,
    config_differences,
    environment,
    missing_evidence,
    step_time,
)

RULES = (
    trimmed.trimmed,
    collective.collective,
    send_recv.send_recv,
    all_to_all.all_to_all_splits,
    call_count.call_count,
    torch_debug_report.torch_debug_report,
    all_to_all.all_to_all_totals,
    timed_out_ops.timed_out_ops,
    comm_init.comm_init,
    init_process_group.init_process_group,
    new_group.new_group,
    rendezvous.rendezvous,
    never_launched.never_launched,
    log_stops_early.log_stops_early,
    device_fault.device_fault,
    rank_died.rank_died,
    logged_fault.logged_fault,
    completion_unknown.completion_unknown,
    deadlock.deadlock,
    host_stall.host_stall,
    missing_rank.missing_rank,
    main_process_first.main_process_first,
    busy_rank.busy_rank,
    lagging_dump.lagging_dump,
    stuck_collective.stuck_collective,
    stuck_collective.first_collective,
    stuck_device.stuck_device,
    clock_offset.clock_offset,
    config_differences.config_differences,
    config_differences.since_baseline,
    step_time.step_time,
    environment.environment,
    missing_evidence.missing_evidence,
    slow_stage.slow_stage,
    straggler.straggler,
)
# These find no fault, so they have a say only where the others find none either.
FALLBACKS = (
    calls.unexplained_wait,
    logs.logs_alone,
    calls.dumps,
    calls.unfinished_job,
    calls.too_little_evidence,
    calls.healthy,
)
