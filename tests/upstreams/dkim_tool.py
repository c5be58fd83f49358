"""Signs the message on standard input with DKIM, or verifies it, by a key in a file and not in DNS.

usage: dkim_tool.py sign PRIVATE_KEY_PEM | verify PUBLIC_KEY_PEM
"""

import sys
from pathlib import Path

import dkim

command, key, message = (
    sys.argv[1],
    Path(sys.argv[2]).read_bytes(),
    sys.stdin.buffer.read(),
)
if command == "sign":
    # The strict form, in which any change of a byte shows.
    signature = dkim.sign(
        message, b"test", b"example.com", key, canonicalize=(b"simple", b"simple")
    )
    sys.stdout.buffer.write(signature + message)
else:
    record = b"v=DKIM1; k=rsa; p=" + b"".join(key.splitlines()[1:-1])
    sys.exit(0 if dkim.verify(message, dnsfunc=lambda *_, **__: record) else 1)
