"""Writes random sound messages, each with what CPython's `email` package reads in it, as JSON.

Arguments: SEED COUNT.
"""

import base64
import email
import json
import random
import sys
from email import policy
from email.header import Header
from email.message import EmailMessage

# For each charset, letters that every table of it agrees on.
LETTERS = {
    "utf-8": "äß€請求да🐦",
    "iso-8859-1": "äößéñ",
    "iso-8859-2": "łčřő",
    "iso-8859-15": "€œä",
    "windows-1251": "дажя",
    "windows-1252": "€„ä",
    "koi8-r": "дажя",
    "cp850": "äßø",
    "shift_jis": "請求表ソ",
    "euc-jp": "請求表",
    "iso-2022-jp": "請求表",
    "gbk": "你好",
    "big5": "許功蓋",
    "euc-kr": "안녕",
    "utf-7": "äß€請",
}
PIECES = [
    "a",
    "Report",
    "7",
    "=",
    "--",
    ".",
    "(1)",
    ";",
    "%41",
    "'",
    "_",
    "?",
    ":",
    "*",
    "+",
    "&",
    ",",
]
LINES = [
    "From the start",
    "--",
    "-- ",
    "--=_0",
    "Content-Type: text/html",
    ".",
    "",
    "=3D",
    "x" * 200,
    "end \t",
]
FILE_TYPES = [
    "application/pdf",
    "image/png",
    "application/octet-stream",
    "text/csv",
    "text/plain",
]


def words(charset, most):
    pieces = PIECES + list(LETTERS[charset]) * 2
    return " ".join(
        "".join(rng.choices(pieces, k=rng.randint(1, 5)))
        for _ in range(rng.randint(1, most))
    )


def add_text(add, subtype):
    charset = rng.choice(list(LETTERS))
    lines = [
        words(charset, 30) if rng.random() < 0.6 else rng.choice(LINES)
        for _ in range(rng.randint(0, 8))
    ]
    # Python's quoted-printable and 8bit cut other charsets at the wrong places.
    is_simple = charset not in ("utf-7", "iso-2022-jp")
    encoding = (
        rng.choice(["base64", "quoted-printable", "8bit"]) if is_simple else "base64"
    )
    add(
        "\n".join([words(charset, 3), *lines]) + "\n",
        subtype=subtype,
        charset=charset,
        cte=encoding,
    )


def add_file(add, **options):
    maintype, subtype = rng.choice(FILE_TYPES).split("/")
    content = rng.randbytes(rng.randint(1, 400)) + rng.choice(
        [b"", b"\r\n", b"\n", b"\r\n--=_0\r\n"]
    )
    add(
        content,
        maintype,
        subtype,
        filename=words("utf-8", 6) + ".dat",
        disposition="attachment",
        **options,
    )


def write():
    message = EmailMessage(
        policy.default.clone(
            linesep=rng.choice(["\r\n", "\n"]), max_line_length=rng.choice([60, 78])
        )
    )
    kinds = rng.choice([["plain"], ["html"], ["plain", "html"]])
    add_text(message.set_content, kinds[0])
    if len(kinds) > 1:
        add_text(message.add_alternative, "html")
    if "html" in kinds and rng.random() < 0.3:
        add_file(message.get_body(["html"]).add_related, cid="<logo@example.com>")
    for _ in range(rng.choice([0, 0, 1, 2, 5])):
        add_file(message.add_attachment)
    # Some boundaries are the start of others, and of lines in the text.
    style = rng.choice(
        ["=_{}", "=_{}", "b", "----=_Part_{}.1/x:y", "simple boundary {}"]
    )
    for depth, part in enumerate(
        part for part in message.walk() if part.is_multipart()
    ):
        part.set_boundary(style.format("0" * (depth + 2)) + "b" * depth)
    charset = rng.choice(list(LETTERS))
    subject = words(charset, 14)
    subject = (
        Header(subject, charset, header_name="Subject")
        .encode(linesep=message.policy.linesep)
        .lstrip()
    )
    return f"Subject: {subject}{message.policy.linesep}".encode() + message.as_bytes()


def read(data):
    message = email.message_from_bytes(data, policy=policy.default)
    bodies = {kind: message.get_body([kind]) for kind in ("plain", "html")}
    files = [part for part in message.walk() if part.is_attachment()]
    return {
        "message": base64.b64encode(data).decode(),
        "subject": str(message["Subject"]),
        **{
            kind: part.get_content().replace("\r\n", "\n")
            for kind, part in bodies.items()
            if part is not None
        },
        "files": [
            [
                part.get_filename(),
                base64.b64encode(part.get_payload(decode=True)).decode(),
            ]
            for part in files
        ],
    }


rng = random.Random(int(sys.argv[1]))
json.dump([read(write()) for _ in range(int(sys.argv[2]))], sys.stdout)
