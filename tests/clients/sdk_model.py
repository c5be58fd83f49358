"""Checks a JSON list of send requests, on standard input, against the SDK's models."""

import json
import sys

from bird._generated import EmailMessageBatchRequest, EmailMessageSendRequest

requests = json.load(sys.stdin)
for request in requests:
    # The models let unknown fields through and coerce types, but the API does not.
    EmailMessageSendRequest.model_validate_json(
        json.dumps(request), strict=True, extra="forbid"
    )
EmailMessageBatchRequest.model_validate({"messages": requests[:100]})
print(len(requests), "valid")
