"""Sends the test message. Arguments: PORT SECURITY USER PASSWORD CA_FILE ATTACHMENT."""

import smtplib
import ssl
import sys
from email.message import EmailMessage
from pathlib import Path

port, security, user, password, ca_file, attachment = sys.argv[1:]
data = Path(attachment).read_bytes()

message = EmailMessage()
message["From"] = "Zoë App <app@example.com>"
message["To"] = "alice@example.org"
message["Cc"] = "carol@example.org"
message["Bcc"] = "hidden@example.net"
message["Reply-To"] = "help@example.com"
message["Subject"] = "Grüße aus 東京"
message.set_content("Schöne Grüße\n.\n{{ name }}\n")
message.add_alternative('<p>Grüße <img src="cid:logo@app"></p>', subtype="html")
html = message.get_body(["html"])
html.add_related(data, "image", "png", cid="<logo@app>", filename="logo.png")
message.add_attachment(data, "application", "octet-stream", filename="Übersicht.bin")

context = ssl.create_default_context(cafile=ca_file)
if security == "implicit":
    client = smtplib.SMTP_SSL("127.0.0.1", int(port), "client.test", context=context)
else:
    client = smtplib.SMTP("127.0.0.1", int(port), "client.test")
with client:
    if security == "starttls":
        client.starttls(context=context)
    if security != "plain":
        client.login(user, password)
    client.send_message(message)
