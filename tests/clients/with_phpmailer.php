<?php

// Sends the test message. Arguments: PORT SECURITY USER PASSWORD CA_FILE ATTACHMENT.

require 'libphp-phpmailer/autoload.php';

use PHPMailer\PHPMailer\PHPMailer;

[, $port, $security, $user, $password, $caFile, $attachment] = $argv;

$mail = new PHPMailer();
$mail->isSMTP();
$mail->Host = '127.0.0.1';
$mail->Port = (int) $port;
$mail->SMTPSecure = ['plain' => '', 'starttls' => 'tls', 'implicit' => 'ssl'][$security];
$mail->SMTPOptions = ['ssl' => ['cafile' => $caFile]];
$mail->SMTPAuth = $security !== 'plain';
$mail->Username = $user;
$mail->Password = $password;

$mail->CharSet = PHPMailer::CHARSET_UTF8;
$mail->setFrom('app@example.com', 'Zoë App');
$mail->addAddress('alice@example.org');
$mail->addCC('carol@example.org');
$mail->addBCC('hidden@example.net');
$mail->addReplyTo('help@example.com');
$mail->Subject = 'Grüße aus 東京';
$mail->isHTML();
$mail->AltBody = "Schöne Grüße\n.\n{{ name }}\n";
$mail->Body = '<p>Grüße <img src="cid:logo@app"></p>';
$mail->addEmbeddedImage($attachment, 'logo@app', 'logo.png', 'base64', 'image/png');
$mail->addAttachment($attachment, 'Übersicht.bin');

if (!$mail->send()) {
    fwrite(STDERR, $mail->ErrorInfo . "\n");
    exit(1);
}
echo $mail->getSMTPInstance()->getLastTransactionID();
