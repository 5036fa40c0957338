"""The questions that follow the verdict, asked of the page in a browser."""

import re
import signal
import subprocess

import pytest

from pytracer.cli import main
from pytracer.trace.vocabulary import Flag
from support.browser import bars, click_on, opened, rows, shown_seconds, texts, until
from support.environments import need_program
from support.logs import status, timeout
from support.long_job import write_long_job
from support.networks import on_loopback_only
from support.paced_job import PacedJob
from support.parallel_job import parallel_job
from support.processes import started
from support.synthetic import MILLISECOND, hanging_mismatch, report_of, world

PHONE = {"viewport": {"width": 390, "height": 844}}


def test_a_mismatched_call_shows_each_stack_and_where_they_part(view):
    ranks = world(4)
    for rank in ranks:
        middle = [13, "moe.py", 41, "skip"] if rank.rank == 2 else [12, "moe.py", 44, "route"]
        frames = [[7, "train.py", 3, "main"], middle, [8, "comm.py", 9, "sync"]]
        rank.event("site", id=9, frames=[own[0] for own in frames], new_frames=frames)
        rank.block(count=16 if rank.rank == 2 else 8, site=9)
        rank.pass_time(60)
    page = view(ranks)

    click_on(page, bars(page, style="fault")[0])

    columns = until(page, page.locator("#details .stacks > div").all)
    parts = [(c.locator("b").inner_text(), c.locator(".parting").inner_text()) for c in columns]
    assert parts == [("rank 2", "moe.py:41 in skip"), ("ranks 0-1, 3", "moe.py:44 in route")]
    assert columns[0].bounding_box()["y"] == columns[1].bounding_box()["y"]
    page.fill("#rank-filter", "2-3")
    compared = page.locator("#details td:first-child").all_inner_texts
    until(page, lambda: compared() == ["2", "3"])
    page.keyboard.press("Escape")
    until(page, lambda: page.is_hidden("#details"))


def test_a_deadlock_gives_each_path_and_points_only_at_ranks_that_are_awaited(view):
    ranks = world(5)
    for rank in ranks:
        rank.join("pair", [3, 4])
        rank.block(group="pair" if rank.rank == 4 else "0", line=70 if rank.rank == 3 else 60)
        rank.pass_time(60)

    verdict, page = report_of(ranks).verdict, view(ranks)

    assert re.search(r"rank (3 -> rank 4|4 -> rank 3) ->", verdict.summary)
    assert {"  rank 3 at train.py:70 in main", "  ranks 0-2 at train.py:60 in main"} <= {
        *verdict.evidence
    }
    boxes, arrows = (page.evaluate(f"DATA.waits.{name}") for name in ("boxes", "arrows"))
    waits = {(boxes[source]["who"], boxes[target]["who"]) for source, target in arrows}
    assert waits == {("ranks 0-2", "rank 4"), ("rank 3", "rank 4"), ("rank 4", "rank 3")}


def test_an_op_that_a_log_does_not_give_is_not_said_to_differ(view, tmp_path):
    text = "".join(timeout(rank, numel=(9, 9) if rank == 4 else (5, 5)) for rank in range(5))
    (log := tmp_path / "job.log").write_text(text + status(5))

    cells = bars(view(log), "alignment")

    assert {cell.row for cell in cells if "differs" in cell.text} == {"rank 4"}
    assert any(cell.row == "rank 5" and "collective" in cell.text for cell in cells)


def test_ddps_all_reduce_ends_with_backward_and_a_crash_ends_a_wait(view):
    ranks = world(3)
    for rank in ranks:
        late = rank.now + 50 * MILLISECOND
        rank.issue(flags=Flag.WATCHED | Flag.IN_BACKWARD, done_ns=late)
        rank.step()
        rank.now = late
        rank.block()
        rank.pass_time(2 if rank.rank == 1 else 60)
    ranks[1].exit(signal.SIGABRT, "signal")

    page = view(ranks)

    lasted = page.evaluate("loadRank(0).then(({ calls }) => calls[3].to - calls[3].from)")
    assert lasted == pytest.approx(0.001)
    assert "died of SIGABRT in all_reduce #5" in page.inner_text("#timeline .labels")
    assert not bars(page, row="rank 1", style="waiting")


def test_a_stall_that_cleared_is_only_a_bar_on_a_healthy_page(view):
    ranks = world(2)
    for rank in ranks:
        rank.pass_time(40)
        rank.event("snapshot", threads=[{"stack": [["train.py", 7, "save"]]}])
        rank.pass_time(1.2345)
        rank.call()
        rank.exit()

    page = view(ranks)

    assert page.is_hidden("#flame") and "save" not in page.inner_text("#timeline .labels")
    assert texts(page, style="stall") == ["blocked at train.py:7 in save"]
    worded = page.evaluate("[1.2345678, 754.26, 7384].map(duration)")
    assert worded == ["1.235 s", "12 min 34.3 s", "2 h 3 min 4.0 s"]


def test_a_filter_keeps_a_stragglers_late_bars(view):
    page = view(PacedJob(4).train(20, extra={3: 40}).end())
    before = texts(page, style="fault")

    page.fill("#rank-filter", "3")

    until(page, lambda: rows(page) == ["rank 3"])
    assert texts(page, style="fault") == before != []


def test_one_bad_node_stands_out_among_many_and_a_wide_filter_keeps_the_culprit(view):
    page = view(parallel_job(8, 4, 4, stalled=77))

    assert page.locator("#rank-map .block.named .name").all_inner_texts() == ["node009"]
    odd = page.locator("#rank-map .block:not(:has(.frame)) .name").all_inner_texts()
    assert odd == ["node009", "node013"]  # its own, and the next stage of its pipeline
    assert len(bars(page, "waits")) <= 6
    page.select_option("#rank-map select", label="by groups of 4, 32 apart")
    assert page.locator("#rank-map .block").count() == 32
    page.click("#rank-map [data-rank='109']")
    until(page, lambda: rows(page) == ["rank 109"])
    page.fill("#rank-filter", "0-127")
    until(page, lambda: len(rows(page)) == 64)
    assert rows(page)[0] == "rank 77"


def test_a_pipeline_has_arrows_and_its_steps_can_be_gone_to(view, browser, tmp_path):
    page = view(parallel_job(1, 3, 1, steps=40))
    assert rows(page) == ["rank 0", "rank 1", "rank 2"]

    page.fill("#go-to", "12")
    page.press("#go-to", "Enter")
    until(page, lambda: shown_seconds(page)[0] < 0.5)
    assert "step 12" in texts(page, row="rank 0", style="step")
    arrows = page.eval_on_selector("#timeline .plot", "(plot) => plot.layout.shapes.at(-1).path")
    shafts = {*re.findall(r"M[\d.]+,(\d+)L[\d.]+,(\d+)M", arrows)}
    assert len(shafts) == 2 and all(int(top) < int(tip) for top, tip in shafts)
    page.locator("#steps").scroll_into_view_if_needed()
    click_on(page, bars(page, "steps")[28])
    until(page, lambda: "step 30" in texts(page, row="rank 0", style="step"))
    page.fill("#go-to", "step 99")
    page.press("#go-to", "Enter")
    until(page, lambda: "no calls of step 99" in page.inner_text(".problem"))


def test_keys_a_position_and_a_link_that_restores_the_view(view, browser, tmp_path):
    page = view(hanging_mismatch())
    left, right = shown_seconds(page)

    page.keyboard.press("ArrowRight")
    until(page, lambda: shown_seconds(page)[0] == pytest.approx(left + (right - left) / 5))
    page.keyboard.press("+")
    until(page, lambda: shown_seconds(page)[1] < right)
    page.fill("#rank-filter", "1-2")
    page.fill("#go-to", "#7")
    page.press("#go-to", "Enter")
    until(page, lambda: "call=" in page.url)

    with opened(browser, tmp_path / "page.html", "#" + page.url.partition("#")[2]) as again:
        assert shown_seconds(again) == pytest.approx(shown_seconds(page), abs=1e-5)
        assert rows(again) == ["rank 2", "rank 1"]
        assert again.inner_text("#details h3") == "all_reduce #7 of the default group"
    assert (tmp_path / "page.html").stat().st_size < 2_000_000


def test_a_workers_branch_is_marked(view, recorded_jobs):
    boxes = texts(view(recorded_jobs / "blocked-worker"), "flame")

    assert any("workers of" in text and text.endswith("DataLoader worker") for text in boxes)


def test_device_progress_stands_beside_the_hosts(view, recorded_jobs):
    page = view(recorded_jobs / "simgpu-stuck-in-a-grid")

    table = [row.split("\t") for row in page.locator("#progress tr").all_inner_texts()]
    assert table[0][2:4] == ["device finished", "host queued"]
    assert any(int(row[2][1:]) < int(row[3][1:]) for row in table[1:])


def test_an_early_fault_in_a_long_job_is_drawn(view, tmp_path):
    write_long_job(tmp_path / "long", 3, 900, culprit=2, wrong_at=5000)

    page = view(tmp_path / "long")

    assert "all_reduce #5000" in page.text_content("#timeline .plot")
    assert [bar.row for bar in bars(page, style="fault")] == ["rank 2"]


@pytest.mark.parametrize("job", ["skips-a-batch", "deadlock-of-receives", "straggler"])
def test_a_phone_needs_no_sideways_scrolling(view, recorded_jobs, job):
    page = view(recorded_jobs / job, **PHONE)

    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert page.locator("#timeline .plot").bounding_box()["width"] > 260
    cells = (cell.bounding_box() for cell in page.locator("#verdict td, #verdict .summary").all())
    assert all(box["x"] + box["width"] <= 390 for box in cells if box)


@pytest.mark.slow
def test_firefox_draws_the_page(recorded_jobs, tmp_path):
    """Playwright drives only its own build of Firefox, so this one reports through `dump`."""
    need_program("firefox-esr", "firefox-esr")
    main(["view", str(recorded_jobs / "stall-in-a-grid"), "-o", str(tmp_path / "page.html")])
    (profile := tmp_path / "profile").mkdir()
    settings = {
        "browser.dom.window.dump.enabled": "true",
        "security.fileuri.strict_origin_policy": "false",
    }
    (profile / "user.js").write_text(
        "".join(f'user_pref("{k}", {v});\n' for k, v in settings.items())
    )
    (tmp_path / "frame.html").write_text(_FRAME)
    command = "firefox-esr", "--headless", "--profile", profile, (tmp_path / "frame.html").as_uri()

    with started(
        on_loopback_only(command), {"HOME": tmp_path}, stdout=subprocess.PIPE, text=True
    ) as firefox:
        said = next(line for line in firefox.stdout if line.startswith("drawn"))

    assert said.split() == ["drawn", "timeline", "waits", "flame", "alignment"]


_FRAME = """<iframe src="page.html" width="1280" height="900"></iframe><script>
setInterval(() => {
  const page = frames[0].document;
  const drawn = [...page.querySelectorAll("section:has(.barlayer .point)")].map(({ id }) => id);
  if (page.body.dataset.drawn) dump(`drawn ${drawn.join(" ")}\\n`);
}, 200);
</script>"""
