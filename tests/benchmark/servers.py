"""The servers under test, each on loopback with a temporary directory of its own."""

import json
import os
import signal
import socket
import subprocess
import tempfile
import time
import urllib.request
from contextlib import ExitStack, contextmanager
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
BINARY = os.environ.get("BIRD_RELAY_BINARY", REPOSITORY / "target/release/bird-relay")
AS_ROOT = [] if os.geteuid() == 0 else ["sudo"]
HUGE_QUOTA = 10**9
POSTFIX_TUNING = [
    "default_process_limit=200",
    "max_use=100000",
    "smtpd_client_connection_count_limit=0",
    "initial_destination_concurrency=20",
    "default_destination_concurrency_limit=20",
    "smtp_connection_cache_destinations=static:all",
    "queue_run_delay=300s",
]

os.environ["PATH"] += ":/usr/sbin"
http = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_until(what, probe, limit=3600):
    start = time.monotonic()
    while not probe():
        waited = time.monotonic() - start
        if waited > limit:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(min(0.002 + waited / 200, 0.5))


def greets(port):
    try:
        with socket.create_connection(("127.0.0.1", port)) as client:
            return client.recv(512).startswith(b"220")
    except ConnectionError:
        return False


def kib(pids, file, field):
    """The sum of one field of /proc/PID/FILE over the processes that still exist."""
    paths = [f"/proc/{pid}/{file}" for pid in pids]
    grep = [*AS_ROOT, "grep", "-hs", f"^{field}:", *paths]
    lines = subprocess.run(
        grep, capture_output=True, text=True, check=False
    ).stdout.splitlines()
    return sum(int(line.split()[1]) for line in lines)


@contextmanager
def running(command, **options):
    process = subprocess.Popen([str(word) for word in command], **options)
    try:
        yield process
    finally:
        process.terminate()
        process.wait()


class Server(ExitStack):
    def __init__(self):
        super().__init__()
        # /tmp may be in memory, where a sync costs nothing.
        self.dir = Path(self.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp")))
        self.port = free_port()


class Postfix(Server):
    """Relays to an smtp-sink that exits once it has `expected` messages."""

    name = "Postfix"

    def __init__(self, expected):
        super().__init__()
        self.dir.chmod(0o755)
        sink_port = free_port()
        user = [] if AS_ROOT else ["-u", "nobody"]
        sink = ["smtp-sink", *user, "-M", expected, f"127.0.0.1:{sink_port}", 1024]
        self.sink = self.enter_context(running(sink))
        script = [
            *AS_ROOT,
            REPOSITORY / "tests/support/postfix.sh",
            self.dir / "postfix",
        ]
        script += [str(self.port), str(sink_port), *POSTFIX_TUNING]
        pipes = {
            "stdin": subprocess.PIPE,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.DEVNULL,
        }
        self.script = self.enter_context(subprocess.Popen(script, bufsize=0, **pipes))
        if not self.script.stdout.readline():
            raise RuntimeError("Postfix did not start")

    def wait_for_warm_up(self, _count):
        def is_empty():
            self.script.stdin.write(b"\n")
            return int(self.script.stdout.readline()) == 0

        wait_until("Postfix's queue to empty", is_empty)

    def wait_for(self, _expected):
        self.sink.wait(600)

    def pids(self):
        pid_file = self.dir / "postfix/queue/pid/master.pid"
        master = int(subprocess.check_output([*AS_ROOT, "cat", pid_file]))
        return [
            master,
            *Path(f"/proc/{master}/task/{master}/children").read_text().split(),
        ]


class Relay(Server):
    """Drains to a sandbox in another process."""

    name = "bird-relay"

    def __init__(self, _expected=None, quota=HUGE_QUOTA, mode="hold", more=""):
        super().__init__()
        self.api = f"http://127.0.0.1:{free_port()}"
        sandbox = [
            BINARY,
            "sandbox",
            "--listen",
            self.api.removeprefix("http://"),
            "--quiet",
        ]
        sandbox += [
            "--quota",
            quota,
            "--window",
            2,
            "--remember",
            10,
            "--remember-keys",
            1000,
        ]
        api = self.enter_context(running(sandbox, stdout=subprocess.PIPE))
        api.stdout.readline()
        self.mode, self.more = mode, more
        self.configure()
        self.start()

    def configure(self, spool=""):
        (self.dir / "relay.toml").write_text(f"""
            [api]
            base_url = "{self.api}"
            [spool]
            path = "spool"
            {spool}
            [http]
            address = "127.0.0.1:0"
            [[listener]]
            address = "127.0.0.1:{self.port}"
            on_exhausted = "{self.mode}"
            {self.more}
        """)

    def reload(self, spool):
        self.configure(spool)
        self.process.send_signal(signal.SIGHUP)

    def command(self, *words, stdout=subprocess.DEVNULL):
        command = [BINARY, "--config", self.dir / "relay.toml", *words]
        done = subprocess.run(
            command, stdout=stdout, stderr=subprocess.PIPE, check=False
        )
        # 4: it has left alone a request that was being sent.
        assert done.returncode in (0, 4), done.stderr
        return done.stdout

    def time(self, *words):
        start = time.monotonic()
        self.command(*words)
        return time.monotonic() - start

    def status(self):
        return json.loads(self.command("status", "--json", stdout=subprocess.PIPE))

    def start(self):
        log = self.enter_context((self.dir / "log").open("w"))
        serve = [BINARY, "serve", "--config", self.dir / "relay.toml"]
        env = {"BIRD_API_KEY": "bk_us1_benchmark"}
        self.process = self.enter_context(running(serve, stderr=log, env=env))
        wait_until(
            "the relay", lambda: self.process.poll() is not None or greets(self.port)
        )
        if self.process.poll() is not None:
            raise RuntimeError((self.dir / "log").read_text())

    def sandbox(self, route, body=None):
        data = body and json.dumps(body).encode()
        with http.open(f"{self.api}/sandbox/{route}", data) as reply:
            return json.load(reply)

    def wait_for(self, expected):
        wait_until(
            "the drain", lambda: self.sandbox("counters")["messages"] >= expected
        )
        arrived = self.sandbox("counters")["messages"]
        assert arrived == expected, f"{arrived} messages arrived of {expected}"

    wait_for_warm_up = wait_for

    def pids(self):
        return [self.process.pid]

    def mib(self, field):
        return kib(self.pids(), "status", field) / 1024

    def disk_mib(self):
        du = subprocess.run(
            ["du", "-sk", "--exclude=history.sqlite*", self.dir / "spool"],
            capture_output=True,
            check=False,
        )
        return int(du.stdout.split()[0]) / 1024
