"""Drives the sandbox with Bird's SDK. Arguments: SANDBOX_URL KEY."""

import sys

import httpx
from bird import APIStatusError, Bird, RateLimitError, ValidationError
from bird import _generated as models

url, key = sys.argv[1:]
client = Bird(api_key=key, base_url=url, max_retries=0)


def mail(subject, **changes):
    return {
        "from_": {"email": "app@example.com", "name": "App"},
        "to": ["Alice <alice@example.org>"],
        "subject": subject,
        "text": "Hello.",
        "category": "transactional",
        **changes,
    }


def control(route, **body):
    httpx.post(f"{url}/sandbox/{route}", json=body).raise_for_status()


def refusal(kind, request):
    try:
        client.email.send(**request)
    except kind as error:
        return error
    raise AssertionError(f"{request} was accepted")


attachments = [{"filename": "a.txt", "content": "aGk="}]
sent = client.email.send(
    **mail("single", metadata={"order": 7}, attachments=attachments)
)
assert sent.status == "accepted"
batch = client.email.send_batch(messages=[mail("batch 0"), mail("batch 1")])
assert [client.email.get(item.id).subject for item in batch.data] == [
    "batch 0",
    "batch 1",
]

listed = list(client.email.list(limit=1, to="alice@example.org"))
assert [message.subject for message in listed] == ["batch 1", "batch 0", "single"]
assert listed[-1].metadata == {"order": 7}

invalid = refusal(ValidationError, mail("invalid", headers={"Subject": "again"}))
assert [detail.param for detail in invalid.details] == ["headers.Subject"]
assert (
    refusal(APIStatusError, mail("unverified", from_="a@unverified.dev")).code
    == "E04006"
)

control("settings", delivery_after=0, suppressed=["gone@example.org"])
outcomes = [
    "delivered",
    "bounce",
    "softbounce",
    "deferred",
    "complaint",
    "suppressed",
    "reject",
]
mixed = client.email.send(
    **mail("mixed", to=[f"{name}@messagebird.dev" for name in outcomes])
)
control("outcomes", to="delivered@messagebird.dev", outcome="bounce")
[complained] = client.email.list(status="complained")
assert (complained.id, complained.bounced_count, complained.rejected_count) == (
    mixed.id,
    2,
    2,
)
suppressions = [row.email.split("@")[0] for row in client.suppressions.list(limit=1)]
assert suppressions == ["delivered", "complaint", "bounce", "gone"]

# The client is lenient with replies, so its models see them too.
for path, model in [
    ("workspace", models.Workspace),
    ("email/domains", models.DomainList),
    ("email/messages", models.EmailMessageList),
    (f"email/messages/{sent.id}/recipients", models.EmailRecipientList),
    (f"email/messages/{mixed.id}/recipients", models.EmailRecipientList),
    (f"email/messages/{mixed.id}/events", models.EmailEventList),
    ("email/suppressions", models.SuppressionList),
    ("email/messages?limit=0", models.Error),
]:
    reply = httpx.get(f"{url}/v1/{path}", headers={"Authorization": f"Bearer {key}"})
    model.model_validate_json(reply.content, strict=True)

patient = client.with_options(max_retries=3)
control("faults", kind="drop", accept=True)
patient.email.send(**mail("after a lost reply"))

control("faults", kind="abuse", retry_after=1)
patient.email.send(**mail("after the wait"))

control("settings", quota=0)
limited = refusal(RateLimitError, mail("over the quota"))
assert limited.code == "E01003"
assert 1 <= limited.retry_after <= 60
