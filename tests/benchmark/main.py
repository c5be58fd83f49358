"""Measures the release binary, and prints the tables of docs/performance.md."""

import argparse
import itertools
import resource
import socket
import statistics
import subprocess
import time
from contextlib import ExitStack

import following
import soak
import stalls
from load import pipelined, smtp_source
from servers import HUGE_QUOTA, Postfix, Relay, kib

WARM_UP = 200
# Seconds. The spool remembers how each request ended for two minutes.
ENDINGS_LAST = 135


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(*cells):
    print()
    row(*cells)
    print("|" + "---|" * len(cells))


def end_to_end(kind, count, *shape):
    """Messages a second from the first connection to the last delivery, and peak PSS in MiB."""
    with kind(WARM_UP + count) as server:
        # One message goes alone, since a relay that has seen no quota yet assumes the smallest.
        assert smtp_source(server.port, 1, 1, *shape[1:]).wait() == 0
        assert smtp_source(server.port, WARM_UP - 1, *shape).wait() == 0
        server.wait_for_warm_up(WARM_UP)
        start, pss = time.monotonic(), 0
        source = smtp_source(server.port, count, *shape)
        while source.returncode is None:
            try:
                source.wait(2)
            except subprocess.TimeoutExpired:
                pss = max(pss, kib(server.pids(), "smaps_rollup", "Pss"))
        assert source.returncode == 0
        server.wait_for(WARM_UP + count)
        rate = count / (time.monotonic() - start)
        return rate, max(pss, kib(server.pids(), "smaps_rollup", "Pss")) / 1024


def medians(runs):
    return [statistics.median(figures) for figures in zip(*runs, strict=True)]


def cell(options, *shape):
    """Postfix's figures and the relay's. They take turns, since a shared machine's speed drifts."""
    # A short run finds how many messages take the wanted time.
    counts = {
        k: int(end_to_end(k, 500, *shape)[0] * options.seconds)
        for k in (Postfix, Relay)
    }
    turns = [
        [end_to_end(*kind, *shape) for kind in counts.items()]
        for _ in range(options.runs)
    ]
    return [medians(runs) for runs in zip(*turns, strict=True)]


def postfix(options):
    rates, memory = (
        ["Postfix, a second", "Relay, a second"],
        ["Postfix, MiB", "Relay, MiB"],
    )
    heading("Size", "Sessions", "Reuse", *rates, "Ratio", *memory)
    for kb, sessions, reuse in itertools.product(
        options.kb, options.sessions, [True, False]
    ):
        theirs, ours = cell(options, sessions, kb * 1024, reuse)
        rates = f"{theirs[0]:,.0f}", f"{ours[0]:,.0f}", f"{ours[0] / theirs[0]:.1f}"
        row(
            f"{kb} KB",
            sessions,
            "yes" if reuse else "no",
            *rates,
            *(f"{x[1]:.0f}" for x in (theirs, ours)),
        )


def one_backlog(count, mode, sender):
    with Relay(quota=0, mode=mode) as relay:
        edges = [0, count // 10, count - count // 10, count]
        rates = [
            pipelined(relay.port, range(*span), sender)
            for span in itertools.pairwise(edges)
        ]
        commands = {
            "`queue list`, seconds": ["list"],
            "`queue list --to`, seconds": ["list", "--to", "nobody@example.org"],
            "`queue show MESSAGE-ID`, seconds": ["show", f"{count // 2}@client.test"],
        }
        times = {name: relay.time("queue", *words) for name, words in commands.items()}
        peak, full = relay.mib("VmHWM"), relay.disk_mib()
        relay.process.kill()
        relay.process.wait()
        start = time.monotonic()
        relay.start()
        pipelined(relay.port, range(count, count + 1), sender, sessions=1)
        restart = time.monotonic() - start
        relay.sandbox("settings", {"quota": HUGE_QUOTA})
        start = time.monotonic()
        relay.wait_for(count + 1)
        drained = count / (time.monotonic() - start)
        time.sleep(ENDINGS_LAST)
        return {
            "Accepted a second, first tenth": f"{rates[0]:,.0f}",
            "Accepted a second, last tenth": f"{rates[2]:,.0f}",
            **{name: f"{seconds:.2f}" for name, seconds in times.items()},
            "Peak RSS while filling and listing, MiB": f"{peak:.0f}",
            "From kill -9 to taking mail, seconds": f"{restart:.1f}",
            "Drained a second": f"{drained:,.0f}",
            "Peak RSS while restarting and draining, MiB": f"{relay.mib('VmHWM'):.0f}",
            "Disk when full, the history aside, MiB": f"{full:,.0f}",
            "Disk returned, the history aside": f"{1 - relay.disk_mib() / full:.1%}",
        }


BACKLOGS = {
    "one": ("`queue`, one From", "queue", lambda _: "app@example.com"),
    "many": ("`queue`, each another From", "queue", lambda n: f"app{n}@example.com"),
    "held": ("`hold`, one From", "hold", lambda _: "app@example.com"),
}


def backlog(options):
    kinds = [BACKLOGS[name] for name in options.backlogs]
    columns = [one_backlog(options.messages, mode, sender) for _, mode, sender in kinds]
    heading(f"{options.messages:,} messages of 4 KB", *(title for title, *_ in kinds))
    for name in columns[0]:
        row(name, *(column[name] for column in columns))


def deletion(options):
    with Relay(quota=0) as relay:
        pipelined(relay.port, range(options.messages), lambda _: "app@example.com")
        seconds = relay.time("queue", "delete", "--all")
        # A request that is being sent stays, and the relay tries one in each window of 2 seconds.
        assert relay.status()["spool"]["messages"] <= 1 + seconds / 2
        heading("Messages", "`queue delete --all`, seconds", "Peak RSS, MiB")
        row(f"{options.messages:,}", f"{seconds:.1f}", f"{relay.mib('VmHWM'):.0f}")


def idle(_options):
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    heading("Idle connections, past EHLO", "RSS, MiB")
    with Relay() as relay, ExitStack() as clients:
        row(0, f"{relay.mib('VmRSS'):.0f}")
        for _ in range(5000):
            client = clients.enter_context(
                socket.create_connection(("127.0.0.1", relay.port))
            )
            assert client.recv(512).startswith(b"220")
            client.sendall(b"EHLO client.test\r\n")
            assert client.recv(512).startswith(b"250")
        row("5,000", f"{relay.mib('VmRSS'):.0f}")


def longest_replies(options):
    heading(
        "Meanwhile", "It takes, seconds", "Messages sent", "Slowest message, seconds"
    )
    cases = itertools.chain(stalls.expiry(), stalls.backlog(options.messages))
    for name, (seconds, messages, longest) in cases:
        row(name, f"{seconds:.1f}", f"{messages:,}", f"{longest:.3f}")


def history(options):
    heading(f"{options.messages:,} rows", "Result")
    for figure in itertools.chain(
        following.traces(options.messages), following.reads()
    ):
        row(*figure)


def long_load(options):
    heading("Minute", "Receipts", "RSS, MiB", "Spool, MiB", "History, MiB")
    for figures in soak.waves(options.minutes):
        row(*figures)


def main():
    parts = {
        "postfix": postfix,
        "idle": idle,
        "backlog": backlog,
        "deletion": deletion,
        "stalls": longest_replies,
        "history": history,
        "soak": long_load,
    }
    parser = argparse.ArgumentParser(prog="tests/benchmark/run", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument(
        "--seconds", type=float, default=5, help="length of a run under smtp-source"
    )
    parser.add_argument(
        "--runs", type=int, default=3, help="runs of which the median is shown"
    )
    parser.add_argument(
        "--kb", nargs="+", type=int, default=[4, 100], help="message sizes"
    )
    parser.add_argument("--sessions", nargs="+", type=int, default=[1, 20, 100])
    parser.add_argument(
        "--messages", type=int, default=1_000_000, help="size of a backlog or a history"
    )
    parser.add_argument(
        "--backlogs", nargs="+", choices=BACKLOGS, default=list(BACKLOGS)
    )
    parser.add_argument("--minutes", type=int, default=40, help="length of the soak")
    options = parser.parse_args()
    for name in options.only:
        parts[name](options)


if __name__ == "__main__":
    main()
