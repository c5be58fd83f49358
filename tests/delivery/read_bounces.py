"""Says which addresses flufl.bounce, Mailman's reader of bounces, takes for failed.

Reads a JSON list: messages as text, or requests to Bird. Prints for each the sets of addresses that
its likely forms give.
"""

import base64
import email
import json
import sys
from email.mime.base import MIMEBase
from email.mime.multipart import MIMEMultipart
from email.mime.text import MIMEText

from flufl.bounce import all_failures


def as_bird_might_build(request, files):
    """How Bird writes an attachment is not known: in base64, as it is, or as a file of no type."""
    message = MIMEMultipart()
    message["From"] = request["from"]["email"]
    message["Subject"] = request["subject"]
    for name, value in request.get("headers", {}).items():
        message[name] = value
    message.attach(MIMEText(request["text"]))
    for file in request.get("attachments", []):
        kind = (
            "application/octet-stream" if files == "untyped" else file["content_type"]
        )
        # Python would write the content of a message/* part in its own way.
        part = MIMEBase(*f"verbatim-{kind}".split("/"))
        if files == "plain":
            part.set_payload(base64.b64decode(file["content"]).decode())
        else:
            part["Content-Transfer-Encoding"] = "base64"
            part.set_payload(file["content"])
        part.add_header("Content-Disposition", "attachment", filename=file["filename"])
        message.attach(part)
    return message.as_string().replace("verbatim-", "")


def failed(text):
    temporary, permanent = all_failures(email.message_from_string(text))
    return tuple(sorted(address.decode() for address in {*temporary, *permanent}))


def readings(item):
    if isinstance(item, str):
        return [failed(item)]
    return sorted(
        {
            failed(as_bird_might_build(item, files))
            for files in ("base64", "plain", "untyped")
        }
    )


print(json.dumps([readings(item) for item in json.load(sys.stdin)]))
