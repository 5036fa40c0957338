"""The Python hook's native reader of arguments, against the native hook and against asking."""

import pytracer

COMPARED = ("op", "seq", "group", "dtype", "reduce_op", "count_in", "count_out", "peer", "tag")
COMPARED += ("splits",)


def test_it_records_what_the_other_ways_do(launcher, tmp_path):
    def run(hook, way):
        env, directory = {"PYTRACER_HOOK": hook}, tmp_path / f"{hook}-{way}"
        outcome = launcher.run("capture/many_kinds.py", directory, way, ranks=2, env=env)
        assert outcome.codes == [0, 0], outcome.outputs
        process = pytracer.load(directory).ranks[1]
        calls = process.calls()
        rows = map(calls.row, range(len(calls)))
        facts = [
            (*(getattr(c, name) for name in COMPARED), c.flags | 16, process.stack(c.site)[-1:])
            for c in rows
        ]
        return facts, outcome.outputs[1].partition("asked:")[2].split()

    quick, asked = run("python", "quick")

    assert len(quick) >= 60
    assert {(3, 6, 6, 6), (1, 2), (2, 2, 2, 2)} <= {own[COMPARED.index("splits")] for own in quick}
    assert quick == run("python", "asking")[0] == run("native", "quick")[0]
    assert asked == ["all_reduce", "all_reduce"]  # the one that failed, and the subclass
