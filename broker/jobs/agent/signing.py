"""AWS Signature Version 4, which every S3-compatible store takes. A node may have no SDK, and no way to get one."""

from __future__ import annotations

import hashlib
import hmac
import time
from urllib.parse import quote, urlsplit


def query_string(query: dict[str, str]) -> str:
    return "&".join(f"{quote(key, safe='')}={quote(value, safe='')}" for key, value in sorted(query.items()))


def signed_headers(method: str, url: str, body: bytes, keys: dict[str, str], region: str) -> dict[str, str]:
    """`url` is already quoted, and its query sorted."""
    parts, moment = urlsplit(url), time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    digest = hashlib.sha256(body).hexdigest()
    headers = {"host": parts.netloc, "x-amz-content-sha256": digest, "x-amz-date": moment}
    if keys.get("token"):
        headers["x-amz-security-token"] = keys["token"]
    names, lines = ";".join(headers), "".join(f"{name}:{value}\n" for name, value in headers.items())
    request = "\n".join([method, parts.path, parts.query, lines, names, digest])
    scope, key = [moment[:8], region, "s3", "aws4_request"], f"AWS4{keys['secret']}".encode()
    for step in scope:
        key = hmac.digest(key, step.encode(), "sha256")
    text = "\n".join(["AWS4-HMAC-SHA256", moment, "/".join(scope), hashlib.sha256(request.encode()).hexdigest()])
    credential, signature = "/".join([keys["key_id"], *scope]), hmac.digest(key, text.encode(), "sha256").hex()
    authorization = f"AWS4-HMAC-SHA256 Credential={credential}, SignedHeaders={names}, Signature={signature}"
    return {**headers, "authorization": authorization}
