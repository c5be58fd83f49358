// Sends the test message. Arguments: PORT SECURITY USER PASSWORD CA_FILE ATTACHMENT.
"use strict";

const fs = require("node:fs");
const nodemailer = require("nodemailer");

const [port, security, user, pass, caFile, path] = process.argv.slice(2);

nodemailer
  .createTransport({
    host: "127.0.0.1",
    port: Number(port),
    secure: security === "implicit",
    auth: security === "plain" ? undefined : { user, pass },
    tls: { ca: fs.readFileSync(caFile) },
  })
  .sendMail({
    from: "Zoë App <app@example.com>",
    to: "alice@example.org",
    cc: "carol@example.org",
    bcc: "hidden@example.net",
    replyTo: "help@example.com",
    subject: "Grüße aus 東京",
    text: "Schöne Grüße\n.\n{{ name }}\n",
    html: '<p>Grüße <img src="cid:logo@app"></p>',
    attachments: [
      { path, filename: "logo.png", cid: "logo@app" },
      { path, filename: "Übersicht.bin" },
    ],
  })
  .catch((error) => {
    console.error(error.message);
    process.exitCode = 1;
  });
