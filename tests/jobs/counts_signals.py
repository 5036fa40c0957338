"""Prints the number of each signal that it gets, until none has come for a while after SIGSYS."""

import signal

ALL = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}

signal.pthread_sigmask(signal.SIG_BLOCK, ALL)
print("ready", flush=True)
patience = 200
while info := signal.sigtimedwait(ALL, patience):
    print(f"got {info.si_signo}", flush=True)
    patience = 0.5 if info.si_signo == signal.SIGSYS else patience
