"""How much a server takes on."""

from __future__ import annotations

from dataclasses import dataclass

from pipeline_cli.core.wording import size_text
from pipeline_cli.tools.web.errors import RequestError

# In one request, which holds up all others while it is answered.
RECORDS = 100_000
# In one JSON body. Parsed, a value takes up to 70 bytes, though it may be written in 2.
JSON_VALUES = 2_000_000
# In one form. Python parses each part's headers.
FORM_PARTS = 10_000


@dataclass(frozen=True)
class Limits:
    """The limits that a user can set."""

    # Of one request, as it is sent and once it is unpacked.
    body_bytes: int
    # How many requests may wait for the model, or be with it.
    queue_requests: int
    # How much the bodies of other requests may hold, beside one of the greatest size.
    queue_bytes: int = 256 * 10**6

    def too_large(self) -> RequestError:
        return RequestError.of(413, "too-large", f"the body is over the limit of {size_text(self.body_bytes)}")
