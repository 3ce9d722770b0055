"""Start a server on loopback for one test, and end it with all its children."""

import re
import subprocess
import time
from contextlib import contextmanager, suppress

import psutil


@contextmanager
def serving(command, log, address_pattern, env=None):
    """Yields the process, and the address that it printed."""
    with log.open("w") as file:
        server = psutil.Popen(
            command, env=env, stdin=subprocess.DEVNULL, stdout=file, stderr=subprocess.STDOUT
        )
    try:
        deadline = time.monotonic() + 300
        while not (address := re.search(address_pattern, log.read_text())):
            assert server.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.2)
        yield server, address[0]
    finally:
        with suppress(psutil.NoSuchProcess):
            for process in [server, *server.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        server.wait()


def listening_addresses(server):
    return {c.laddr.ip for c in server.net_connections() if c.status == psutil.CONN_LISTEN}
