"""Runs the client as a shell would: on our terminal, with our signals, to its own exit status."""

import asyncio
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress

_FROM_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)
_PASSED_ON = (*_FROM_KEYBOARD, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


async def run_client(command: Sequence[str], env: Mapping[str, str]) -> int:
    """The handlers outlive the client, so that a late Ctrl-C cannot cost the ledger its last rows."""
    loop = asyncio.get_running_loop()

    def pass_on(signum: int) -> None:
        # The terminal has signalled the client too, and agents quit on a second Ctrl-C.
        if client and client.returncode is None and not (signum in _FROM_KEYBOARD and _in_foreground()):
            with suppress(ProcessLookupError):
                os.kill(client.pid, signum)

    client = None
    for signum in _PASSED_ON:
        if signal.getsignal(signum) is not signal.SIG_IGN:  # as under nohup, which the client inherits
            loop.add_signal_handler(signum, pass_on, signum)
    try:
        client = subprocess.Popen(command, env=env, close_fds=False)
    except OSError as error:
        print(f"warmlane: cannot run {command[0]}: {error.strerror}", file=sys.stderr)
        return 127 if isinstance(error, FileNotFoundError) else 126
    client.returncode = code = await asyncio.to_thread(_wait, client.pid)
    return code if code >= 0 else 128 - code


def _wait(pid: int) -> int:
    # In raw mode a client reads Ctrl-Z and stops itself; the shell takes over only if we stop too.
    while os.WIFSTOPPED(status := os.waitpid(pid, os.WUNTRACED)[1]):
        if _in_foreground():
            os.kill(os.getpid(), signal.SIGTSTP)
    return os.waitstatus_to_exitcode(status)


def _in_foreground() -> bool:
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
