"""The longest reply that a steady client waits for, while chores and admin commands run."""

import smtplib
import threading
import time
from pathlib import Path

from load import pipelined
from servers import Relay, wait_until

NOTICES = '[notices]\nfrom = "relay@example.com"\npostmaster = "ops@example.com"\nsender = true'
STEADY = "steady@example.com"
PAUSE = 0.005


def message(sender):
    return f"From: {sender}\r\nSubject: Receipt\r\n\r\n" + ("x" * 62 + "\r\n") * 64


def longest_reply(relay, work):
    """Gives the seconds that `work` took, the messages sent meanwhile, and the slowest one's time.

    A message's time runs from MAIL to the 250, so it bounds each of its replies.
    """
    done, times, errors = threading.Event(), [], []

    def send():
        try:
            with smtplib.SMTP(
                "127.0.0.1", relay.port, "client.test", timeout=120
            ) as client:
                while not (done.wait(PAUSE) and times):
                    start = time.monotonic()
                    client.sendmail(STEADY, "user@example.org", message(STEADY))
                    times.append(time.monotonic() - start)
        except OSError as error:
            errors.append(error)

    client = threading.Thread(target=send)
    client.start()
    start = time.monotonic()
    try:
        work()
    finally:
        seconds = time.monotonic() - start
        done.set()
        client.join()
    assert not errors, errors
    return seconds, len(times), max(times)


def expiry():
    """Yields the one case of 20 messages, whose 1,000 blind recipients are a request each."""
    with Relay(quota=0, mode="queue", more=NOTICES) as relay:
        relay.command("queue", "pause")
        recipients = [f"user{n}@example.org" for n in range(1000)]
        with smtplib.SMTP("127.0.0.1", relay.port, "client.test") as client:
            for _ in range(20):
                client.sendmail(
                    "wide@example.com", recipients, message("wide@example.com")
                )
        # They are now older than the life that a reload gives them, and all expire at once.
        time.sleep(30)

        def expire():
            relay.reload(spool='expire_after = "30s"')
            wait_until(
                "the expiry",
                lambda: relay.status()["queue"]["failed"] >= 20_000,
                limit=300,
            )
            # The notices follow.
            time.sleep(10)

        yield (
            "20 messages of 1,000 recipients expire, with notices",
            longest_reply(relay, expire),
        )


def backlog(count):
    """Yields each case. Deleting three senders of four leaves every segment to be rewritten."""
    with Relay(quota=0, mode="queue") as relay:
        domains = ["kept.example.com", *["example.net"] * 3]
        pipelined(relay.port, range(count), lambda n: f"app@{domains[n % 4]}")
        # Before any is rewritten. The last ones may stay, since they also get the steady mail.
        old = sorted((relay.dir / "spool/segments").iterdir())[:-2]
        yield "Nothing", longest_reply(relay, lambda: time.sleep(5))
        commands = ["status", "queue list", "queue flush", "queue retry --all"]
        for command in [*commands, "queue delete --from example.net"]:
            yield (
                f"`{command}`",
                longest_reply(relay, lambda c=command: relay.command(*c.split())),
            )

        def clean():
            wait_until("the cleaning", lambda: not any(map(Path.exists, old)), 900)

        yield "Cleaning, after that", longest_reply(relay, clean)
        yield (
            "`queue delete --all`",
            longest_reply(relay, lambda: relay.command("queue", "delete", "--all")),
        )
