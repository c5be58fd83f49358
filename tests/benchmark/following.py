"""How fast `trace` answers from a large history, and what following costs at Bird."""

import json
import smtplib
import subprocess
import time

from load import pipelined
from servers import Relay, wait_until

RECIPIENTS = 10
FOLLOWED = 100_000
MINUTES = 3


def slowest_trace(relay, queries):
    """Seconds from the command's start to its exit, with its question to the sandbox."""
    times = []
    for query in queries:
        start = time.monotonic()
        assert json.loads(
            relay.command(
                "trace", "--json", "--limit", "100", query, stdout=subprocess.PIPE
            )
        )
        times.append(time.monotonic() - start)
    return max(times)


def traces(rows):
    """Yields each figure. The history is filled through SMTP, and the relay is then restarted."""
    messages = rows // RECIPIENTS
    with Relay() as relay:
        with smtplib.SMTP("127.0.0.1", relay.port, "client.test") as client:
            client.sendmail(
                "app@example.com",
                "first@example.net",
                "Subject: Needle\r\n\r\nHello.\r\n",
            )
        pipelined(
            relay.port,
            range(messages),
            lambda _: "app@example.com",
            size=64,
            recipients=addresses,
        )
        relay.wait_for(messages + 1)
        relay.process.terminate()
        relay.process.wait()
        relay.start()
        numbers = range(0, messages, messages // 20)
        found = [
            relay.command(
                "trace", "--json", "--offline", addresses(n)[0], stdout=subprocess.PIPE
            )
            for n in numbers
        ]
        samples = [json.loads(text)[0] for text in found]
        for title, field in [
            ("a recipient", "recipient"),
            ("a queue id", "id"),
            ("a Message-ID", "message_id"),
            ("Bird's id", "bird_id"),
        ]:
            yield (
                f"Trace by {title}, seconds",
                f"{slowest_trace(relay, [it[field] for it in samples]):.3f}",
            )
        yield (
            "Trace by the sender of them all, seconds",
            f"{slowest_trace(relay, ['app@example.com']):.3f}",
        )
        yield (
            "Trace by a word that only the oldest subject has, seconds",
            f"{slowest_trace(relay, ['needle']):.1f}",
        )
        yield (
            "Size of the history, MiB",
            f"{relay.status()['history']['bytes'] / 2**20:,.0f}",
        )


def addresses(number):
    # In no order, as real ones are.
    return [
        f"{(number * RECIPIENTS + n) * 2654435761 % 2**32:x}@example.org"
        for n in range(RECIPIENTS)
    ]


def reads():
    """Yields the reads a minute with nothing to follow, and with much."""

    def a_minute():
        before = relay.sandbox("counters")["reads"]
        time.sleep(60 * MINUTES)
        return f"{(relay.sandbox('counters')['reads'] - before) / MINUTES:.1f}"

    with Relay() as relay:
        relay.sandbox("settings", {"remember": FOLLOWED, "remember_bytes": 2**30})
        yield "Reads a minute, following nothing", a_minute()
        pipelined(relay.port, range(FOLLOWED), lambda _: "app@example.com", size=64)
        relay.wait_for(FOLLOWED)
        wait_until(
            "a poll", lambda: relay.status()["delivery"]["accounts"][0]["last_poll"]
        )
        # So that no round falls on an edge of the count.
        time.sleep(30)
        yield f"Reads a minute, following {FOLLOWED:,} messages", a_minute()
