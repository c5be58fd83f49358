"""Clients that send mail: Postfix's smtp-source, and one that can vary the sender."""

import selectors
import socket
import subprocess
import time


def smtp_source(port, count, sessions, size, reuse):
    command = [
        "smtp-source",
        "-s",
        sessions,
        "-m",
        count,
        "-l",
        size,
        "-M",
        "client.test",
    ]
    command += ["-f", "app@example.com", "-t", "user@example.org", *["-d"] * reuse]
    return subprocess.Popen([*map(str, command), f"127.0.0.1:{port}"])


def session(numbers, sender, size, recipients):
    """Yields what to write, and the start of the reply's last line."""
    body = (b"x" * 62 + b"\r\n") * (size // 64)
    yield b"HELO client.test\r\n", b"250"
    for number in numbers:
        address = sender(number).encode()
        to = [recipient.encode() for recipient in recipients(number)]
        envelope = b"".join(b"RCPT TO:<%s>\r\n" % recipient for recipient in to)
        yield b"MAIL FROM:<%s>\r\n%sDATA\r\n" % (address, envelope), b"354"
        head = b"From: %s\r\nTo: %s\r\nSubject: Receipt\r\nMessage-ID: <%d@client.test>\r\n"
        yield (
            head % (address, b", ".join(to), number) + b"\r\n" + body + b".\r\n",
            (b"250", b"452 4.3.1 email"),
        )


def pipelined(
    port,
    numbers,
    sender,
    sessions=20,
    size=4096,
    recipients=lambda _: ["user@example.org"],
):
    """Sends a message for each number, and gives the rate."""
    start, count, numbers = time.monotonic(), len(numbers), iter(numbers)
    with selectors.DefaultSelector() as selector:
        for _ in range(sessions):
            client = socket.create_connection(("127.0.0.1", port))
            selector.register(
                client,
                selectors.EVENT_READ,
                [session(numbers, sender, size, recipients), b"220"],
            )
        while selector.get_map():
            ready = selector.select(120)
            assert ready, "the relay has stopped answering"
            for key, _ in ready:
                client, (steps, wanted) = key.fileobj, key.data
                last = client.recv(4096).splitlines()[-1]
                if not last.startswith(wanted):
                    assert last.startswith(b"250"), last
                elif step := next(steps, None):
                    client.sendall(step[0])
                    key.data[1] = step[1]
                else:
                    selector.unregister(client)
                    client.close()
    return count / (time.monotonic() - start)
