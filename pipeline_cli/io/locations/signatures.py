"""Takes the secrets out of a web address as it comes in, so that nothing but the request itself ever holds them."""

from __future__ import annotations

import hashlib
import re

from pipeline_cli.core.redaction import is_secret
from pipeline_cli.io.locations.failures import unreachable

_SIGNATURE = re.compile(r"(^|&)(x-amz-|x-goog-)?sig(nature)?=", re.IGNORECASE)
# Beside a signature, these change whenever the same file is signed again.
_SIGNING = re.compile(
    r"(x-(amz|goog)-[^=]*|signature|sig|awsaccesskeyid|googleaccessid|expires|policy|key-pair-id"
    r"|s(v|s|rt?|pr?|t|e|i|ip|dd|k(oid|tid|t|e|s|v)))=.*",
    re.IGNORECASE,
)
_PARTS = re.compile(r"([^/]*//)([^/?#]*@)?([^?#]*)\??([^#]*)")
_HIDDEN = "hidden="
PASSWORD_HINT = "Keep it in the provider's own settings, such as ~/.netrc for a web server."
# Addresses with their secrets, by the form that has none.
_as_written: dict[str, str] = {}
# The signatures that were given for a folder or a pattern, by the folder.
_for_folders: dict[str, str] = {}


def without_secrets(url: str, archive: str | None = None) -> str:
    """`archive` is the start of the URL that names one. The query is then put there, before the member's name."""
    found = _PARTS.match(url)
    assert found is not None
    scheme, user, path, query = found.groups("")
    start, member = (scheme + path).rstrip("/"), ""
    written = found[0]
    if archive:
        outer = archive.replace(user, "", 1)
        start, member = outer, start.removeprefix(outer)
        own_query = query.partition("/")[0]
        if not member and re.fullmatch(r"[^/]*=[^/]*(/[^=&]*)+", query) and _is_public(own_query):
            # This function has already moved the query, so the member's name follows it.
            query, member = own_query, query.removeprefix(own_query)
        written = f"{archive}?{query}" if query else archive
    public = start + _public_query(query)
    if (user or query) and written != public and _HIDDEN not in query:
        _as_written[public] = written
        if query and public == start:
            _for_folders[re.sub(r"/[^/]*[*{[].*", "", start)] = query
    return public + member


def _is_public(query: str) -> bool:
    return _public_query(query) == f"?{query}"


def _public_query(query: str) -> str:
    pairs = [pair for pair in query.split("&") if pair and not (_SIGNATURE.search(query) and _SIGNING.fullmatch(pair))]
    kept = [pair.replace("/", "%2F") for pair in pairs if not is_secret(pair)]
    if secrets := list(filter(is_secret, pairs)):
        # They may still be all that tells two files apart.
        kept.append(_HIDDEN + hashlib.sha256("&".join(secrets).encode(errors="replace")).hexdigest()[:16])
    return f"?{'&'.join(kept)}" if kept else ""


def as_written(address: str) -> str | None:
    """With its secrets, if it came with any. Raises Unreachable if it had some, and this process was not given them."""
    if address in _as_written:
        return _as_written[address]
    if re.search(rf"[?&]{_HIDDEN}[0-9a-f]{{16}}$", address):
        hint = "Give the whole address again, as with --set source.path=ADDRESS."
        raise unreachable("access-denied", "a secret was left out of this address when it was saved", address, hint)
    if not _for_folders or "?" in address:
        return None
    folder = address
    while folder := folder.rpartition("/")[0]:
        if folder in _for_folders:
            return f"{address}?{_for_folders[folder]}"
    return None


def has_password(address: str) -> bool:
    return re.match(r"\w+://[^/?#@]*:[^?#@]*@", address) is not None and not re.match(r"\w+://[^/@]*:\d+/", address)
