"""Malformed quotes, receipts and replies: always one of our errors, never a signature outside the policy."""

import base64
import contextlib
import json
import time

import pytest
from helpers import PROVIDERS, authorizations, forged
from hypothesis import given, settings
from hypothesis import strategies as st

from remote_kernel import SandboxError
from remote_kernel.practice.chain import TOKEN
from remote_kernel.practice.service import Reply, encoded

scalars = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(max_size=12)
    | st.sampled_from(["0x", "1" * 5000, "\ud800", "\x1b]0;x\x07"])
)
junk = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner, max_size=3),
    max_leaves=6,
)


@st.composite
def damaged(draw, value):
    """`value` with one part replaced or removed, at any depth."""
    keys = list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else []
    if not keys or draw(st.integers(0, 9)) == 0:
        return draw(junk)
    key, copy = draw(st.sampled_from(keys)), value.copy()
    if draw(st.integers(0, 5)) == 0:
        del copy[key]
    else:
        copy[key] = draw(damaged(value[key]))
    return copy


@pytest.fixture(autouse=True)
def no_caps(practice, monkeypatch):
    for cap in ("SESSION", "DAY"):
        monkeypatch.setenv(f"SANDBOX_KERNEL_MAX_PER_{cap}", "1000")


OFFER = {
    "scheme": "exact",
    "network": "eip155:8453",
    "amount": "2000",
    "asset": TOKEN,
    "payTo": "0x" + "ab" * 20,
    "maxTimeoutSeconds": 300,
    "extra": {"name": "USD Coin", "version": "2", "assetTransferMethod": "eip3009", "paymentFlow": "authorization"},
}
QUOTE = {
    "x402Version": 2,
    "accepts": [OFFER],
    "resource": {"url": "/"},
    "extensions": {"payment-identifier": {"info": {}}},
}


def test_quotes(sandbox, practice):
    box, signed = sandbox(), []

    @settings(max_examples=250)
    @given(damaged(QUOTE) | damaged(OFFER).map(lambda offer: QUOTE | {"accepts": [offer]}), st.booleans())
    def check(quote, in_header):
        practice.log.clear()
        practice.services["sandboxd"].post = lambda request: Reply(
            402, quote, {"PAYMENT-REQUIRED": encoded(quote)} if in_header else {}
        )
        with pytest.raises(SandboxError):
            box.run("1", raw=True)
        for authorization in authorizations(practice):
            signed.append(authorization)
            (offer,) = quote["accepts"]
            assert (offer["scheme"], offer["network"], offer["asset"]) == ("exact", "eip155:8453", TOKEN)
            assert all(
                OFFER["extra"][key] == item for key, item in (offer.get("extra") or {}).items() if key in OFFER["extra"]
            )
            assert (
                int(authorization["value"]) == int(offer["amount"]) <= 6_000 and authorization["to"] == offer["payTo"]
            )
            assert int(authorization["validBefore"]) <= time.time() + 600
        assert len(authorizations(practice)) <= 1

    check()
    assert signed


def test_receipts(sandbox, practice):
    box = sandbox()

    @settings(max_examples=100)
    @given(
        damaged({"success": True, "transaction": "0x" + "1" * 64, "errorReason": ""}),
        st.sampled_from([200, 301, 400, 402, 500]),
    )
    def check(receipt, status):
        before = box.spent
        practice.misbehave(
            "sandboxd", lambda service, request: Reply(status, {"exitCode": 0}, {"PAYMENT-RESPONSE": encoded(receipt)})
        )
        with contextlib.nullcontext() if status == 200 else pytest.raises(SandboxError):
            box.run("1", raw=True)
        assert (box.spent - before) * 1000 == 2  # no receipt makes a sent authorization stop counting

    check()


@pytest.mark.parametrize("provider", PROVIDERS)
def test_replies(sandbox, practice, provider):
    box, real = sandbox(provider), []
    box.run("1", raw=True)
    practice.misbehave(provider, lambda service, request: real.append(service.post(request)) or real[0])
    box.run("print(1); 2", raw=True)

    @settings(max_examples=60)
    @given(damaged(real[0].body), st.booleans())
    def check(body, raw):
        practice.misbehave(provider, lambda service, request: Reply(200, body))
        with contextlib.suppress(SandboxError):
            assert "\\u001b]" not in json.dumps(box.run("1", raw=raw or provider == "blockrun").outputs)

    check()


REPORT = {
    "events": [
        {"kind": "stream", "stream": "stdout", "text": "a"},
        {
            "kind": "display",
            "data": {"text/html": "<b>", "image/png": b"x", "application/json": {}},
            "metadata": {"image/png": {"width": 1}},
            "id": "a",
        },
        {"kind": "values", "blobs": {"x": b"y"}},
        {"kind": "installed", "packages": {"a": "a==1"}},
        {"kind": "error", "name": "E", "value": "v", "traceback": "t"},
        {"kind": "end", "status": "error", "stopped": "timeout", "exit_code": 0, "cut": 1, "seconds": 1},
    ],
    "changes": {
        "names": {"x": ["g", 0], "./f": ["g", "420 1"], "<os>": ["g", 1], "m": ["import", "os"]},
        "lost": {"y": ["why", 1]},
        "groups": {"g": {"blob": b"z", "size": 1, "reads": "x", "modules": "os"}},
        "about": {"x": {"type": "a.b"}},
    },
}


def test_reports(sandbox, practice):
    from remote_kernel.frontends import editing, reports

    box = sandbox()

    @settings(max_examples=200)
    @given(damaged(REPORT))
    def check(report):
        practice.misbehave("sandboxd", forged(report))
        with contextlib.suppress(SandboxError):
            outputs = box.run("x, m, open('f')", outputs="x").outputs
            assert base64.b64encode(json.dumps(outputs, ensure_ascii=False, allow_nan=False).encode())
        assert reports.status(box._session).text.encode() and editing.complete("%sandbox download ", 18, box._session)

    check()
