"""Takes the secrets out of a web address as it comes in, so that nothing but the request itself ever holds them."""

from __future__ import annotations

import hashlib
import re

# These say what is wanted. Any other parameter may be a secret.
_HARMLESS = re.compile(
    r"(format|id|gid|raw|download|dl|export|alt|name|file|filename|path|v|version|versionid|generation|revision|ref"
    r"|page|w|h|width|height|size|hidden)=?",
    re.IGNORECASE,
)
# These change whenever the same file is signed again.
_SIGNING = re.compile(
    r"x-(amz|goog)-.*|.*(signature|token|accesskeyid|accessid)|sig|expires|policy|key-pair-id|s(v|s|rt?|pr?|t|e|i|ip|k\w+)",
    re.IGNORECASE,
)
_PARTS = re.compile(r"([^/]*//)([^/?#]*@)?([^?#]*)\??([^#]*)")
PASSWORD_HINT = "Keep it in the provider's own settings, such as ~/.netrc for a web server."
_as_written: dict[str, str] = {}


def without_secrets(url: str, archive: str | None = None) -> str:
    """`archive` is the start of the URL that names one. The query is then sent for that, and not for its members."""
    found = _PARTS.match(url)
    assert found is not None
    scheme, user, path, query = found.groups("")
    public = scheme + path.rstrip("/")
    if archive:
        requested, written = archive.replace(user, "", 1), archive + f"?{query}" * bool(query)
    else:
        public += _public_query(query)
        requested, written = public, found[0]
    if (user or query) and written != requested:
        _as_written[requested] = written
    return public


def _public_query(query: str) -> str:
    kept, unknown = list[str](), list[str]()
    for pair in filter(None, query.split("&")):
        if not _SIGNING.fullmatch(name := pair.partition("=")[0]):
            (kept if _HARMLESS.fullmatch(name) else unknown).append(pair.replace("/", "%2F"))
    if unknown:
        # They may still be all that tells two files apart.
        kept.append("hidden=" + hashlib.sha256("&".join(unknown).encode(errors="replace")).hexdigest()[:16])
    return f"?{'&'.join(kept)}" if kept else ""


def as_written(address: str) -> str | None:
    """With its secrets, if it came with any."""
    return _as_written.get(address)


def has_password(address: str) -> bool:
    return re.match(r"\w+://[^/?#@]*:[^?#@]*@", address) is not None and not re.match(r"\w+://[^/@]*:\d+/", address)
