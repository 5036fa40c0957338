"""What each hook records of each call."""

import pytest

import pytracer


def fields(calls, *names):
    return [tuple(call[name] for name in names) for call in calls]


def test_every_op_is_recorded_with_its_arguments(run_ranks, hook):
    outcome = run_ranks("healthy/every_op.py")

    calls = outcome.calls(1)
    assert fields(calls, "seq", "op", "count_in", "count_out", "dtype", "reduce_op", "peer") == [
        (1, "all_reduce", 6, 6, "float32", "max", None),
        (2, "broadcast", 5, 5, "int64", "none", 1),
        (3, "reduce", 7, 7, "float64", "sum", 2),
        (4, "all_gather", 3, 12, "float32", "none", None),
        (5, "gather", 2, 8, "float32", "none", 1),
        (6, "scatter", 0, 9, "float32", "none", 3),
        (7, "all_to_all", 8, 8, "float32", "none", None),
        (8, "all_to_all", 32, 28, "float32", "none", None),
        (9, "all_reduce", 5, 5, "float32", "sum", None),
        (10, "monitored_barrier", None, None, "unknown", "none", None),
        (11, "barrier", None, None, "unknown", "none", None),
        (1, "recv", 11, 11, "float32", "none", 0),
    ]
    assert calls[7]["splits"] == [2, 6, 10, 14, 4, 6, 8, 10]
    assert (calls[2]["bytes"], calls[2]["layer"], calls[2]["group"]) == (56, "torch", "0")
    assert all("every_op.py:" in call["stack"] for call in calls)
    blocking = calls[0]
    times = [blocking[f"{name}_ns"] for name in ("issued", "returned", "wait_began", "done")]
    assert times == sorted(times)
    any_source = outcome.calls(0)[-1]
    assert fields([any_source], "op", "peer", "tag", "seq") == [("recv", 2, 8, 1)]
    process = pytracer.load(outcome.directory).ranks[1]
    assert process.last("hook").data["kind"] == hook
    assert process.groups[0].ranks == (0, 1, 2, 3)


def test_functional_coalesced_and_sparse_calls_are_recorded_and_fake_ones_are_not(run_ranks):
    calls = run_ranks("healthy/newer_ops.py").calls(0)

    assert fields(calls, "op", "count_in", "count_out") == [
        ("all_gather", 3, 12),
        ("reduce_scatter", 8, 2),
        ("reduce_scatter", 20, 5),
        ("all_reduce", 7, 7),
        ("all_reduce", 3, 3),
        ("all_reduce", 9, 9),
        ("recv", 4, 4),
        ("send", 4, 4),
    ]


def test_a_thread_without_frames_is_attributed_to_the_line_that_called_backward(run_ranks):
    outcome = run_ranks("capture/backward_thread.py", ranks=1)

    assert outcome.codes == [0], outcome.outputs
    (call,) = outcome.calls(0)
    line, main_thread = map(int, outcome.outputs[0].split()[-2:])
    assert call["thread"] != main_thread
    assert f"backward_thread.py:{line} in <module>" in call["stack"]


@pytest.mark.parametrize("hook", ["native"])
def test_the_native_hook_does_not_wait_for_the_gil(run_ranks):
    settings = {"TORCH_FR_BUFFER_SIZE": 0}  # Flight Recorder does wait for it
    outcome = run_ranks("capture/gil_is_held.py", ranks=1, env=settings)

    assert outcome.codes == [0], outcome.outputs
    began, ended = map(int, outcome.outputs[0].split()[-2:])
    assert any(began < call["issued_ns"] < call["returned_ns"] < ended for call in outcome.calls(0))


def test_file_and_function_names_in_any_script_are_kept(run_ranks):
    (call,) = run_ranks("capture/unusual_names.py", ranks=1).calls(0)

    assert '/数据/é "x" 🙂.py:2 in 训练' in call["stack"]


def test_tracing_keeps_no_tensor_alive(run_ranks):
    outcome = run_ranks("capture/frees_tensors.py", ranks=2)

    assert outcome.codes == [0, 0], outcome.outputs
    assert len(outcome.calls(0)) == 4


def test_forked_workers_are_not_ranks(run_ranks):
    outcome = run_ranks("capture/data_loader.py", ranks=2)

    assert outcome.codes == [0, 0], outcome.outputs
    trace = pytracer.load(outcome.directory)
    assert sorted(p.rank for p in trace.processes if p.rank is not None) == [0, 1]
    assert (trace.others, len(outcome.calls(0))) == ([], 4)
