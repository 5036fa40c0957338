"""Each case runs a command with and without `pytracer run`, and must see no difference."""

import fcntl
import os
import pty
import re
import resource
import signal
import subprocess
import sys
import termios
from contextlib import contextmanager
from functools import partial

import pytest

from support.processes import JOBS, PYTRACER, descendants, run, started, wait_until

COUNTER = [sys.executable, "-S", JOBS / "counts_signals.py"]
CATCHABLE = sorted(signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP, signal.SIGSYS})
HARMLESS = {"SIGCHLD", "SIGCONT", "SIGURG", "SIGWINCH", "SIGTSTP", "SIGTTIN", "SIGTTOU"}
FATAL = [number for number in signal.Signals if number.name not in (*HARMLESS, "SIGSTOP")]
KEYS = {"ctrl-c": b"\x03", "ctrl-backslash": b"\x1c", "ctrl-z": b"\x1a"}
SLEEPER = ["sh", "-c", "echo ready; exec sleep 100"]


def to_process(job, number):
    job.send_signal(number)


def to_group(job, number):
    os.killpg(job.pid, number)


def to_each_in_turn(job, number):
    """As Slurm and systemd do it."""
    for process in descendants(job):
        process.send_signal(number)


def without_core_files():
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def counted(send, prefix):
    with started([*prefix, *COUNTER], stdout=subprocess.PIPE) as job:
        lines = [job.stdout.readline()]
        for number in (*CATCHABLE, signal.SIGSYS):
            send(job, number)
            lines.append(job.stdout.readline())
        return lines + job.stdout.readlines(), job.wait()


def ended_by(send, number, prefix):
    with started([*prefix, *SLEEPER], stdout=subprocess.PIPE, preexec_fn=without_core_files) as job:
        job.stdout.readline()
        send(job, number)
        return job.communicate()[0], job.returncode  # only once the job has closed its output


@contextmanager
def at_terminal(command):
    screen, terminal = pty.openpty()

    def take_terminal():
        without_core_files()
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)

    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    with (
        started(command, preexec_fn=take_terminal, **streams) as job,
        open(screen, "r+b", buffering=0) as keyboard,
    ):
        os.close(terminal)
        yield job, keyboard


def read_until(keyboard, word):
    seen = b""
    while word not in seen:
        seen += keyboard.read(4096)
    return seen


def counted_at_terminal(prefix):
    with at_terminal([*prefix, *COUNTER]) as (job, keyboard):
        seen = read_until(keyboard, b"ready")
        for key in KEYS.values():
            keyboard.write(key)
            seen += read_until(keyboard, b"got")
        termios.tcsetwinsize(keyboard, (30, 90))
        seen += read_until(keyboard, b"got")
        job.send_signal(signal.SIGSYS)
        seen += read_until(keyboard, b"got %d" % signal.SIGSYS)
        return re.findall(rb"got (\d+)", seen), job.wait()


def ended_at_terminal(act, prefix):
    with at_terminal([*prefix, *SLEEPER]) as (job, keyboard):
        read_until(keyboard, b"ready")
        act(job, keyboard)
        return job.wait()


def suspended_and_resumed(prefix):
    script = 'set -m; "$@"; echo "stopped $?"; fg >/dev/null; echo "ended $?."'
    job = ["sh", "-c", "echo ready; read line; exit 3"]
    with at_terminal(["bash", "-c", script, "bash", *prefix, *job]) as (_, keyboard):
        read_until(keyboard, b"ready")
        keyboard.write(KEYS["ctrl-z"])
        seen = read_until(keyboard, b"stopped")
        keyboard.write(b"\n")
        return re.findall(rb"(?:stopped|ended) \d+", seen + read_until(keyboard, b"."))


def inherited(prepare, prefix):
    result = run([*prefix, sys.executable, "-S", "-c", INHERITED], preexec_fn=prepare)
    return result.stdout, result.returncode


def in_deleted_directory():
    os.mkdir("gone")
    os.chdir("gone")
    os.rmdir("../gone")


def script_without_interpreter(prefix):
    with open("train.sh", "w") as script:
        script.write("echo $1; exit 4\n")
    os.chmod("train.sh", 0o755)
    result = run(["env", *prefix, "./train.sh", "word"])
    return result.stdout, result.returncode


def killed_with_children(prefix):
    with started([*prefix, *SLEEPER], stdout=subprocess.PIPE) as job:
        job.stdout.readline()
        job.kill()
        wait_until(lambda: not descendants(job), "the job and its helpers to end", 30)
        return job.wait()


INHERITED = """
import os, resource, signal
print(signal.pthread_sigmask(signal.SIG_BLOCK, []), [*map(signal.getsignal, range(1, 32))])
print(sorted(os.listdir("/proc/self/fd")), os.umask(0), [*map(resource.getrlimit, range(16))])
raise SystemExit(5)
"""
STARTS = {
    "plainly": None,
    "without stdin": lambda: os.close(0),
    "without stdout": lambda: os.close(1),
    "without stderr": lambda: os.close(2),
    "without any stream": lambda: os.closerange(0, 3),
    "ignoring SIGCHLD": lambda: signal.signal(signal.SIGCHLD, signal.SIG_IGN),
    "under nohup": lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN),
    "in the background": lambda: signal.signal(signal.SIGINT, signal.SIG_IGN),
    "blocking SIGUSR1": lambda: signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1]),
    "in a deleted directory": in_deleted_directory,
}
CASES = {
    **{
        f"every signal {send.__name__}": partial(counted, send)
        for send in (to_process, to_group, to_each_in_turn)
    },
    "every signal of the terminal": counted_at_terminal,
    **{f"{n.name} to the process": partial(ended_by, to_process, n) for n in FATAL},
    **{f"{n.name} to the group": partial(ended_by, to_group, n) for n in FATAL},
    "ctrl-c": partial(ended_at_terminal, lambda _, keys: keys.write(KEYS["ctrl-c"])),
    "ctrl-\\": partial(ended_at_terminal, lambda _, keys: keys.write(KEYS["ctrl-backslash"])),
    "ctrl-z, then fg": suspended_and_resumed,
    "kill -INT at a terminal": partial(ended_at_terminal, lambda job, _: job.send_signal(2)),
    "the terminal hangs up": partial(ended_at_terminal, lambda _, keys: keys.close()),
    "SIGKILL leaves nothing": killed_with_children,
    "a script without #!": script_without_interpreter,
    **{f"started {how}": partial(inherited, prepare) for how, prepare in STARTS.items()},
}


@pytest.mark.parametrize("case", CASES)
def test_the_job_and_its_caller_see_what_they_would_untraced(case, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    untraced, traced = CASES[case]([]), CASES[case]([*PYTRACER, "run", "--"])

    assert traced == untraced
