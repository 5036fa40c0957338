"""The page, in real headless Chromium. `opened` fails on any request and any console message."""

import contextlib
import os
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import pytracer
from pytracer.common.errors import PytracerError
from pytracer.trace.snapshot import Snapshot
from pytracer.trace.vocabulary import Flag, Op
from support.browser import bars, click_on, point_at, rows, shown_seconds, texts, until
from support.large_job import write_large_dumps, write_large_job
from support.paced_job import PacedJob
from support.processes import PATIENCE, wait_until
from support.synthetic import MILLISECOND, Rank, hanging_mismatch, world

CASES = Path(__file__).parents[1] / "ingest" / "cases"
MINUTE = 60 * 10**9


@pytest.fixture
def record(launcher, tmp_path):
    return lambda *job, **options: launcher.run(job[0], tmp_path / "real", *job[1:], **options)


def right_edge(page):
    box = page.locator("#timeline .plot").bounding_box()
    return pytest.approx(box["x"] + box["width"], abs=3)


def test_a_real_mismatch_shows_on_the_first_screen(view, record):
    page = view(record("faults/other_op.py", 2).directory)

    assert page.inner_text("h1").startswith("MISMATCH: rank 2")
    assert rows(page)[0] == "rank 2"
    assert page.locator("#timeline .badge").all_text_contents() == ["culprit"]
    [fault] = bars(page, style="fault")
    assert fault.row == "rank 2" and fault.top < 900
    assert "broadcast #4" in page.inner_text("#timeline .plot")
    assert any("other_op.py:" in text for text in texts(page, style="frame", row="rank 2"))
    odd = bars(page, "alignment", style="fault")[0]
    assert (odd.row, odd.text.split(" | ")[0]) == ("rank 2", "broadcast: differs")
    marker = page.locator("#alignment .annotation", has_text="first divergence").bounding_box()
    assert odd.left < marker["x"] < odd.right


def test_a_real_cycle_of_receives_opens_on_the_receives(view, record):
    page = view(record("faults/recv_cycle.py").directory)

    waiting = {bar.row: bar for bar in bars(page, style="waiting")}
    for rank in range(4):
        bar = waiting[f"rank {rank}"]
        assert bar.text.startswith(f"recv from rank {(rank - 1) % 4}")
        assert bar.right == right_edge(page)
    assert not bars(page, style="fault")
    assert len(bars(page, "waits")) == page.locator("#waits .annotation").count() == 4
    assert "cycle" in page.inner_text("#waits .note")


def pids_once_seen_hanging(directory, size, line):
    """Of all ranks, when a snapshot shows each at that line of the job or beyond."""

    def is_seen(process):
        stacks = (snapshot.stack for snapshot in process.all(Snapshot))
        return any(f.line >= line and "faults" in f.file for stack in stacks for f in stack)

    time.sleep(0.5)
    with contextlib.suppress(PytracerError):
        seen = [p.header.pid for p in pytracer.load(directory).ranks.values() if is_seen(p)]
        return len(seen) == size and seen


def test_a_real_host_stall_shows_its_chain_of_waits_and_its_stacks(view, record, tmp_path):
    options = {"env": {"PYTRACER_STALL_AFTER": 1}, "hang_seconds": PATIENCE}
    with ThreadPoolExecutor() as pool:
        job = pool.submit(record, "faults/sleeps_in_grid.py", 2, **options)
        pids = wait_until(lambda: pids_once_seen_hanging(tmp_path / "real", 4, line=15))
        for number in (signal.SIGSTOP, signal.SIGKILL):  # so that none sees another die
            for pid in pids:
                os.kill(pid, number)

    page = view(job.result().directory)

    boxes = sorted(bars(page, "waits"), key=lambda bar: bar.left)
    assert boxes[0].text.startswith("rank 1 |")  # it waits for the culprit only through rank 3
    assert (boxes[-1].text.split(" | ")[0], boxes[-1].style) == ("rank 2 (culprit)", "fault")
    assert [bar.row for bar in bars(page, style="fault")] == ["rank 2"]
    assert texts(page, "alignment", row="rank 2") == ["not issued"]
    place = "sleeps_in_grid.py:15 in <module>"
    assert boxes[-1].text.split(" | ")[1] == f"blocked at {place}"
    assert texts(page, style="fault") == [f"blocked at {place}"]
    assert texts(page, "flame", style="fault") == [f"rank 2 (culprit): {place}"]
    assert texts(page, "flame", style="step")[0] == "ranks 0-3"


def test_real_steps_spans_and_calls_nest_like_a_flame_chart(view, record):
    page = view(record("training_steps.py", -1, "plain", ranks=2).directory)
    page.fill("#rank-filter", "1")
    until(page, lambda: rows(page) == ["rank 1"])

    calls, spans = bars(page, style="call"), bars(page, style="span")
    step = bars(page, style="step")[-1]
    call, span = calls[-1], spans[-1]
    assert step.top < span.top < call.top
    point_at(page, call)
    assert "rank 1, step 5" in page.inner_text("#tooltip")
    assert span.left - 2 <= call.left and call.right <= span.right + 2
    page.click("#show-all")
    until(page, lambda: shown_seconds(page)[0] <= 0)
    drawn = page.evaluate("loadRank(1).then((r) => [...r.phases, ...r.steps].map((s) => s.name))")
    phases = ["start-up", "init_process_group", "destroy_process_group"]
    assert drawn == [*phases, *(f"step {n}" for n in range(1, 6))]


def test_zoom_pan_and_the_way_back(view):
    page = view(hanging_mismatch())
    home = shown_seconds(page)
    width = home[1] - home[0]
    assert 0 < home[0] < 0.031 < home[1] < 1  # on the fault, not on the ten minutes after it

    page.click("#zoom-in")
    until(page, lambda: shown_seconds(page) != home)
    left, right = shown_seconds(page)
    assert right - left == pytest.approx(width / 2)

    [fault] = bars(page, style="fault")
    page.mouse.move(900, fault.top + 5)
    page.mouse.down()
    page.mouse.move(1100, fault.top + 5, steps=3)
    page.mouse.up()
    until(page, lambda: abs(bars(page, style="fault")[0].left - fault.left - 200) < 3)
    assert shown_seconds(page)[0] < left

    page.keyboard.down("Control")
    page.mouse.wheel(0, 100)
    page.keyboard.up("Control")
    until(page, lambda: shown_seconds(page)[1] - shown_seconds(page)[0] > 0.6 * width)

    page.click("#show-all")
    until(page, lambda: shown_seconds(page)[1] > 600)
    assert "merged until you zoom in" in page.inner_text("#timeline > .note")
    assert bars(page, style="fault")
    page.click("#show-fault")
    until(page, lambda: shown_seconds(page) == home)


def test_a_click_lights_the_collective_up_on_every_rank(view):
    page = view(hanging_mismatch())
    page.click("text=unfold 3")
    until(page, lambda: rows(page) == ["rank 2", "rank 0", "rank 1", "rank 3"])

    click_on(page, bars(page, style="fault")[0])

    lit = until(page, lambda: bars(page, outlined=True))
    assert sorted(bar.row for bar in lit) == [f"rank {rank}" for rank in range(4)]
    assert all(bar.text.startswith("all_reduce #31") for bar in lit)
    table = [row.split("\t")[:6] for row in page.locator("#details tr").all_inner_texts()[1:3]]
    assert table == [
        ["2", "node0", "all_reduce", "16 x float32", "64", "sum"],
        ["0", "node0", "all_reduce", "8 x float32", "32", "sum"],
    ]
    assert page.inner_text("#details .stacks") == "ranks 0-3\ntrain.py:77 in main"
    page.click("text=Close")
    until(page, lambda: not bars(page, outlined=True))
    page.get_by_role("button", name="fold", exact=True).click()
    until(page, lambda: rows(page) == ["rank 2", "ranks 0-1, 3"])


def test_filters_and_themes(view):
    page = view(hanging_mismatch(8), color_scheme="dark")

    def ops():
        return set(re.findall(r"all_reduce|broadcast", " ".join(texts(page))))

    assert ops() == {"all_reduce", "broadcast"}
    page.select_option("#op-filter", label="broadcast")
    until(page, lambda: ops() == {"broadcast"})
    page.select_option("#op-filter", label="all ops")
    page.select_option("#group-filter", label="the default group")
    until(page, lambda: ops() == {"all_reduce"})
    page.select_option("#group-filter", label="group pair6 (ranks 6-7)")
    until(page, lambda: rows(page) == ["ranks 6-7"] and ops() == {"broadcast"})
    click_on(page, bars(page, style="call")[0])
    compared = until(page, page.locator("#details td:first-child").all_inner_texts)
    assert compared == ["6", "7"]
    page.select_option("#group-filter", label="all groups")
    page.fill("#rank-filter", "5-6, 1")
    until(page, lambda: rows(page) == ["rank 1", "rank 5", "rank 6"])
    page.fill("#rank-filter", "five")
    assert page.get_attribute("#rank-filter", "aria-invalid") == "true"
    page.fill("#rank-filter", "99")
    until(page, lambda: "No rank matches. This page has ranks 0-7." in page.inner_text(".problem"))
    page.fill("#rank-filter", "6-2")
    until(page, lambda: "reversed: write 2-6" in page.inner_text(".problem"))
    page.fill("#rank-filter", "")
    [dark, *_] = until(page, lambda: bars(page, style="frame"))

    page.click("#theme")

    until(page, lambda: bars(page, style="frame")[0].fill != dark.fill)
    background = page.evaluate("getComputedStyle(document.body).backgroundColor")
    assert background == "rgb(255, 255, 255)"


def test_a_thousand_ranks_fold_and_the_culprit_does_not(view, tmp_path):
    write_large_job(tmp_path / "large", 1024, 450, culprit=700, batches=1)

    page = view(tmp_path / "large")

    assert rows(page) == rows(page, "alignment") == ["rank 700", "ranks 0-699, 701-1023"]
    assert re.search(r"rank 1 has \d+ of 450", page.inner_text("#timeline > .note"))
    page.fill("#rank-filter", "1023")
    until(page, lambda: rows(page) == ["rank 1023"])
    assert texts(page, style="waiting")[0].startswith("all_reduce #450")


def test_a_culprit_that_waits_among_others_has_its_own_box(view):
    ranks = world(4)
    for rank in ranks:
        pair = f"pair{rank.rank & ~1}"
        rank.join(pair, [rank.rank & ~1, rank.rank | 1])
        for _ in range(6):
            rank.call(group=pair)
            rank.call()
        if rank.rank < 2:
            rank.call(group=pair)
        rank.block(group=pair if rank.rank == 3 else "0")  # rank 2 has swapped the two
        rank.pass_time(600)

    page = view(ranks)

    boxes = {bar.text.split(" | ")[0]: bar.style for bar in bars(page, "waits")}
    assert boxes == {"rank 2 (culprit)": "fault", "rank 3": "waiting", "ranks 0-1": "waiting"}
    assert page.locator("#waits .annotation").count() == 3


def test_the_stall_stacks_of_many_ranks_merge_and_the_odd_one_stays_readable(view):
    ranks = world(200)
    for rank in ranks:
        if rank.rank != 77:
            rank.block()
        rank.pass_time(60)
        inner = ["data.py", 7, "load"] if rank.rank == 77 else ["train.py", 10, "step"]
        rank.event("snapshot", threads=[{"stack": [["train.py", 3, "main"], inner]}])

    page = view(ranks)

    page.locator("#flame").scroll_into_view_if_needed()
    assert texts(page, "flame", style="frame") == [
        "train.py:3 in main",
        "ranks 0-76, 78-199: train.py:10 in step",
    ]
    [odd] = bars(page, "flame", style="fault")
    assert odd.text == "rank 77 (culprit): data.py:7 in load"
    click_on(page, odd)
    until(page, lambda: len(bars(page, "flame")) == 3)
    assert bars(page, "flame", style="fault")[0].right > 1300


def test_a_rank_that_never_made_a_group_has_a_lane_and_a_stack(view):
    ranks = world(3, healthy_calls=0)
    for rank in ranks:
        del rank.events[0 if rank.rank == 1 else 1]  # its rank; the others' group
        environment = {"RANK": str(rank.rank), "WORLD_SIZE": "3"}
        rank.event("process", command=["python", "train.py"], environment=environment)
        rank.pass_time(2)
        if rank.rank != 1:
            rank.event("phase", name="init_process_group", state="began")
        rank.pass_time(600)
        stack = [["train.py", 4 if rank.rank == 1 else 9, "main"]]
        rank.event("snapshot", state="sleeping", quiet_ns=10 * MINUTE, threads=[{"stack": stack}])

    page = view(ranks)

    assert rows(page) == ["rank 1", "ranks 0, 2"]
    assert texts(page, style="waiting") == ["start-up", "init_process_group"]
    assert texts(page, style="fault") == ["blocked at train.py:4 in main"]
    assert texts(page, "flame", style="fault") == ["rank 1 (culprit): train.py:4 in main"]


def test_a_straggler_is_drawn_on_clocks_that_are_minutes_apart(view):
    job = PacedJob(4, ahead_ns={1: -7 * MINUTE}).train(20, extra={3: 40})

    page = view(job.train(20, noise=0).end())  # it opens where the rank was last late

    assert page.inner_text("h1").startswith("HEALTHY")
    assert page.locator("#timeline .badge").all_text_contents() == ["straggler"]
    assert rows(page) == ["rank 3", "ranks 0-2"]
    ends = [max(bar.right for bar in bars(page, style="call", row=row)) for row in rows(page)]
    assert ends[0] == pytest.approx(ends[1], abs=3)
    late = [re.fullmatch(r"late by ([\d.]+) ms", text) for text in texts(page, style="fault")]
    assert [float(found[1]) for found in late if found][-1] == pytest.approx(40, abs=4)
    assert re.search(r"node1\tranks 2-3\t-4(19\.99|20\.00)\d+ s\t± ", page.inner_text("#clocks"))
    assert re.search(r"all_reduce\t1 MB\t4\t40\t.*\t49\d MB/s", page.inner_text("#bandwidth"))


def test_a_message_mismatch_marks_the_message_and_not_the_collective_of_that_number(view):
    sender, receiver = ranks = world(2, healthy_calls=20)
    sender.call(Op.SEND, count=16, peer=1)
    receiver.call(Op.RECV, count=8, peer=0)

    page = view(ranks)

    assert sorted(text[:4] for text in texts(page, style="fault")) == ["recv", "send"]
    assert not bars(page, "alignment", style="fault")


def test_device_time_has_a_row_below_the_calls(view):
    ranks = world(2)
    for rank in ranks:
        for index, call in enumerate(rank.calls):
            began = call.issued_ns + MILLISECOND // 2
            times = {"device_began_ns": began, "device_ended_ns": began + MILLISECOND // 4}
            rank.update(index, flags=Flag.DEVICE_TIMED, done_ns=0, **times)
        rank.exit()

    page = view(ranks)

    device, call = bars(page, style="device")[0], bars(page, style="call")[0]
    assert device.top > call.top and device.left > call.left
    point_at(page, device)
    assert "on the device: 250 µs" in page.inner_text("#tooltip")


def test_text_from_a_trace_stays_text(view):
    markup = "</script><img src=x onerror=alert(1)><a href='//x'>$data</a>"
    ranks = [Rank(rank, 3, host=f"<b>{rank}") for rank in range(3)]
    for rank in ranks:
        rank.join("<i>g", range(3), description=markup)
        rank.event("label", id=5, text=markup)
        rank.event("site", id=9, frames=[9], new_frames=[[9, "<a href=x>.py", 1, markup]])
        rank.call(label=5)
        if rank.rank:
            rank.block(group="<i>g", site=9, label=5)
        rank.pass_time(60)
        rank.event("snapshot", threads=[{"stack": [["<img src=x>.py", 3, markup]]}])
    ranks[0].raises(f"ValueError: {markup}")

    page = view(ranks)
    click_on(page, bars(page, style="waiting")[0])

    until(page, lambda: markup in page.inner_text("#details"))
    assert markup in page.inner_text("#verdict")
    for name in ("timeline", "flame"):
        assert any("<img src=x" in text for text in texts(page, name))
    assert page.locator("body img, body a, .label b b").count() == 0


def test_dumps_get_a_timeline_that_claims_no_duration_for_the_hang(view, tmp_path):
    write_large_dumps(tmp_path / "dumps", 4, 20, culprit=3)

    page = view(tmp_path / "dumps")

    assert rows(page) == rows(page, "alignment") == ["rank 3", "ranks 0-2"]
    assert texts(page, style="fault") == ["all_reduce #20 · 40,960 x bfloat16 · unfinished"]


def test_a_log_gets_the_views_that_its_data_allows(view):
    page = view(CASES / "zero3-gather-sizes-differ" / "job.log")

    assert page.is_hidden("#timeline") and page.is_hidden("#flame")
    assert "no timeline" in page.inner_text("#missing-views")
    [odd] = bars(page, "alignment", style="fault")
    assert odd.row == "rank 12" and "3,145,728" in odd.text
    assert "first known divergence" in page.text_content("#alignment .plot")


def test_a_verdict_with_nothing_to_draw_is_a_small_page(view, tmp_path):
    page = view(CASES / "silence-after-launcher-banner" / "job.log")

    assert page.inner_text("h1").startswith("RENDEZVOUS")
    assert (tmp_path / "page.html").stat().st_size < 100_000


@pytest.mark.parametrize("job", ["stall-in-a-grid", "other-expert", "straggler"])
def test_the_whole_page_is_in_chinese(view, recorded_jobs, monkeypatch, job):
    monkeypatch.setenv("PYTRACER_LANG", "zh")

    page = view(recorded_jobs / job)

    shown = page.inner_text("body")
    assert page.get_attribute("html", "lang") == "zh-CN" and "时间线" in shown
    assert not re.findall(r"\b(?:the|of|for|is|waits|unfinished|undefined)\b|{\w+}", shown)
