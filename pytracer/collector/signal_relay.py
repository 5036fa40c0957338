"""Passes on to the job each signal that `pytracer run` gets and the job did not.

A signal does not say whether it was sent to one process or to many. So a witness stands beside the
job: a fork of `run`, with its name and process group. What reached the witness has reached the job.
"""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import threading
import time
from collections.abc import Callable

RELAYED = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}
_ASKS_TO_END = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT, signal.SIGXCPU)
_JOB_CONTROL = (signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)
_SWEEP_SECONDS = 0.05  # a scheduler signals a job's processes one after another
_SI_KERNEL = 0x80


class SignalRelay:
    def __init__(self) -> None:
        """Call it before there is a second thread: all must block the signals, and it forks."""
        self.asked_to_end = False
        self.on_request_to_end: Callable[[int], None] = lambda number: None
        self.earlier_mask = signal.pthread_sigmask(signal.SIG_BLOCK, RELAYED)
        self._line, theirs = socket.socketpair()
        self._witness = os.fork()
        if self._witness == 0:
            _bear_witness(theirs)
        theirs.close()

    def start(self, pid: int) -> None:
        threading.Thread(target=self._relay, args=(pid,), daemon=True).start()

    def close(self) -> None:
        os.kill(self._witness, signal.SIGKILL)
        os.waitpid(self._witness, 0)

    def _relay(self, pid: int) -> None:
        while True:
            info = signal.sigwaitinfo(RELAYED)
            number, is_sent = info.si_signo, info.si_code <= 0
            if number == signal.SIGCHLD and not is_sent:
                _follow_into_stop(pid)
            elif not (number == signal.SIGXCPU and info.si_code == _SI_KERNEL):  # our own limit
                if number in _ASKS_TO_END:
                    self.asked_to_end = True
                    self.on_request_to_end(number)
                with contextlib.suppress(ProcessLookupError, ChildProcessError):
                    self._pass_on(number, pid)
                    _follow_into_stop(pid)

    def _pass_on(self, number: int, pid: int) -> None:
        time.sleep(_SWEEP_SECONDS)
        ours = 1 + _take_pending(number)
        witnessed = self._witnessed(number)
        ours += _take_pending(number) if witnessed else 0
        if number < signal.SIGRTMIN:  # the others are not counted: two at once are one
            ours, witnessed = 1, min(witnessed, 1)
        os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)  # its pid is still ours
        for _ in range(ours - witnessed * (os.getpgid(pid) == os.getpgrp())):
            os.kill(pid, number)

    def _witnessed(self, number: int) -> int:
        with contextlib.suppress(OSError):
            self._line.send(bytes([number]))
            return sum(self._line.recv(1))
        return 0


def _bear_witness(line: socket.socket) -> None:
    """Says how often it has had each signal that it is asked about. It ends with `run`."""
    try:
        os.closerange(0, line.fileno())
        os.closerange(line.fileno() + 1, 2**31 - 1)
        while asked := line.recv(1):
            line.send(bytes([min(_take_pending(asked[0]), 255)]))
    finally:
        os._exit(0)


def _take_pending(number: int) -> int:
    count = 0
    while signal.sigtimedwait([number], 0):
        count += 1
    return count


def _follow_into_stop(pid: int) -> None:
    """A shell waits for `run`, and must see Ctrl-Z stop it. SIGSTOP is for pytracer to diagnose."""
    with contextlib.suppress(ChildProcessError):
        stopped = os.waitid(os.P_PID, pid, os.WSTOPPED | os.WNOHANG)
        if stopped and stopped.si_status in _JOB_CONTROL:
            signal.raise_signal(stopped.si_status)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [stopped.si_status])  # returns at SIGCONT
            signal.pthread_sigmask(signal.SIG_BLOCK, [stopped.si_status])
