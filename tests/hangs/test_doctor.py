import pytest

from support.processes import PYTRACER, run


def states(output):
    return {line[8:23].strip(): line[:8].strip() for line in output.splitlines() if line[0] != " "}


def test_it_checks_each_thing_that_tracing_needs(native_hook):
    result = run([*PYTRACER, "doctor"])

    print(result.stdout)
    found = states(result.stdout)
    assert result.returncode == 0, result.stdout
    assert set(found) == {
        "preload",
        "shared memory",
        "torch hook",
        "ptrace",
        "libraries",
        "devices",
    }
    assert found["preload"] == found["torch hook"] == "ok" and str(native_hook) in result.stdout


@pytest.mark.slow
def test_it_fails_where_nothing_is_traced_and_notes_a_missing_compiler(tmp_path):
    env = {"PYTRACER_DISABLE": 1, "PYTRACER_CACHE": tmp_path, "CXX": "/no/compiler"}

    result = run([*PYTRACER, "doctor"], env)

    print(result.stdout)
    found = states(result.stdout)
    assert (result.returncode, found["preload"], found["torch hook"]) == (1, "FAILED", "note")


def test_a_python_that_does_not_exist_gets_one_line():
    result = run([*PYTRACER, "doctor", "--python", "/no/python"])

    assert (result.returncode, result.stderr) == (2, "pytracer: /no/python: no such program\n")
