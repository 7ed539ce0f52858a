"""x402 v1 and v2 as data: which offers may be paid, the payment header, and the receipt."""

import base64
import hashlib
import json
import re
import secrets
from dataclasses import dataclass, replace
from typing import Any

from ..errors import QuoteError, excerpt
from .call import Response

CHAIN_ID = 8453
USDC = "0x833589fCD6eDb6E08f4c7C32D4f71b54bdA02913"
TOKEN_NAME, TOKEN_VERSION = "USD Coin", "2"
MAX_WINDOW = 600  # an authorization is a blank cheque for its payee until it lapses
MAX_QUOTE_BYTES = 100_000
MAX_HEADER_BYTES = 8000  # the smallest header limit among the providers is 8,192
MAX_DESCRIPTION_BYTES = 500  # Coinbase's facilitator refuses a longer one
_NETWORKS = (f"eip155:{CHAIN_ID}", "base")


@dataclass(frozen=True)
class Offer:
    version: int
    amount: int
    payee: str
    window: int
    upfront: bool
    accepted: dict[str, Any]  # as it came: sellers compare the echo with their own
    echoes: dict[str, Any]  # the quote's `resource` and `extensions`

    @property
    def echoed(self) -> dict[str, Any]:
        return {"accepted": self.accepted, **self.echoes}

    @property
    def binds_nonce(self) -> bool:
        """A paywall built on mppx wants the nonce to be derived from the offer and the route."""
        return self.version == 2 and _extension(self, "mppx") is not None


@dataclass(frozen=True)
class Receipt:
    success: bool
    transaction: str
    reason: str


def _object(data: str | bytes, encoded: bool) -> dict[str, Any]:
    try:
        value = json.loads(base64.b64decode(data) if encoded else data) if len(data) < MAX_QUOTE_BYTES else None
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


def _first_header(response: Response, *names: str) -> dict[str, Any]:
    return next(filter(None, (_object(response.headers.get(name, ""), True) for name in names)), {})


def read_quote(response: Response) -> dict[str, Any]:
    return _first_header(response, "payment-required", "x-payment-required") or _object(response.body, False)


def _objection(offer: Any, version: int, payee: str | None) -> str:
    """Why this offer is outside the policy, if it is."""
    extra = offer.get("extra") or {} if isinstance(offer, dict) else None
    if not isinstance(extra, dict):
        return "it is malformed"
    amount = offer.get("amount" if version == 2 else "maxAmountRequired")
    window = offer.get("maxTimeoutSeconds")
    pay_to = str(offer.get("payTo"))
    rules = {
        "scheme": offer.get("scheme") == "exact",
        "network": offer.get("network") in _NETWORKS,
        "asset": str(offer.get("asset")).lower() == USDC.lower(),
        "name": extra.get("name", TOKEN_NAME) == TOKEN_NAME,
        "version": extra.get("version", TOKEN_VERSION) == TOKEN_VERSION,
        "assetTransferMethod": extra.get("assetTransferMethod", "eip3009") == "eip3009",
        "paymentFlow": extra.get("paymentFlow", "authorization") in ("authorization", "upfront"),
        "amount": isinstance(amount, str) and re.fullmatch("[0-9]{1,15}", amount),
        "maxTimeoutSeconds": type(window) is int and window > 0,
        "payTo": re.fullmatch("0x[0-9a-fA-F]{40}", pay_to) and int(pay_to, 16),
    }
    for name, holds in rules.items():
        if not holds:
            return f"its {name} is {excerpt(str(offer.get(name, extra.get(name))), 60)}"
    if payee and pay_to.lower() != payee.lower():
        return f"it pays {pay_to}, not the provider's published receiver {payee}"
    return ""


def choose_offer(response: Response, payee: str | None = None) -> Offer:
    """The cheapest offer of `exact` USDC on Base, preferring those that settle after the run."""
    quote = read_quote(response)
    version, accepts = quote.get("x402Version"), quote.get("accepts")
    if type(version) is not int or version not in (1, 2) or not isinstance(accepts, list) or not accepts:
        raise QuoteError(f"The provider asked for payment without an x402 quote: {excerpt(response.body)}.")
    objections = [_objection(offer, version, payee) for offer in accepts]
    usable = [
        Offer(
            version=version,
            amount=int(offer["amount" if version == 2 else "maxAmountRequired"]),
            payee=offer["payTo"],
            window=min(offer["maxTimeoutSeconds"], MAX_WINDOW),
            upfront=(offer.get("extra") or {}).get("paymentFlow") == "upfront",
            accepted=offer,
            echoes=_echoes(quote),
        )
        for offer, objection in zip(accepts, objections, strict=True)
        if not objection
    ]
    if not usable:
        raise QuoteError(
            f"The provider made no offer of exact USDC on Base that is safe to sign: "
            f"{'; '.join(objections[:3])}. Use another provider."
        )
    offer = min(usable, key=lambda offer: (offer.upfront, offer.amount))
    if len(payment_header(offer, {"nonce": "0" * 330}, "0" * 132)[1]) > MAX_HEADER_BYTES:
        raise QuoteError("The provider's offer is too long to be repeated in a header. Use another provider.")
    return offer


def _echoes(quote: dict[str, Any]) -> dict[str, Any]:
    echoes = {key: quote[key] for key in ("resource", "extensions") if quote.get(key) and isinstance(quote[key], dict)}
    description = echoes.get("resource", {}).get("description")
    if isinstance(description, str):
        trimmed = description.encode(errors="ignore")[:MAX_DESCRIPTION_BYTES].decode(errors="ignore")
        echoes["resource"] = echoes["resource"] | {"description": trimmed}
    return echoes


def _extension(offer: Offer, name: str) -> dict[str, Any] | None:
    extension = offer.echoes.get("extensions", {}).get(name)
    return extension if isinstance(extension, dict) and isinstance(extension.get("info"), dict) else None


def _answered(offer: Offer, name: str, **info: str) -> dict[str, Any]:
    """The extension with our part added to it, by name; or nothing if the quote does not have it."""
    extension = _extension(offer, name)
    return {name: extension | {"info": extension["info"] | info}} if extension else {}


def with_nonce(offer: Offer) -> tuple[Offer, str]:
    """A new, unguessable nonce, and the offer as it is to be echoed with it."""
    salt = secrets.token_hex(32)
    if not offer.binds_nonce:
        return offer, f"0x{salt}"
    extensions = offer.echoes["extensions"] | _answered(offer, "mppx", nonce=salt)
    parts = (offer.accepted, offer.echoes.get("resource"), extensions)
    texts = (json.dumps(part, sort_keys=True, separators=(",", ":"), ensure_ascii=False) for part in parts)
    route = b"|".join(base64.urlsafe_b64encode(text.encode(errors="replace")).rstrip(b"=") for text in texts)
    return replace(offer, echoes=offer.echoes | {"extensions": extensions}), f"0x{hashlib.sha256(route).hexdigest()}"


def payment_header(offer: Offer, authorization: dict[str, str], signature: str) -> tuple[str, str]:
    payment: dict[str, Any] = {
        "x402Version": offer.version,
        "payload": {"signature": signature, "authorization": authorization},
    }
    if offer.version == 1:
        return "X-PAYMENT", _encoded(payment | {"scheme": "exact", "network": offer.accepted["network"]})
    whole, least = payment | offer.echoed, payment | {"accepted": offer.accepted}
    if identifier := _answered(offer, "payment-identifier", id=f"pay_{authorization['nonce'][2:34]}"):
        whole["extensions"] = whole["extensions"] | identifier
        least["extensions"] = identifier
    header = _encoded(whole)
    # The echoes serve catalogues. Long ones must not make the provider unpayable.
    return "PAYMENT-SIGNATURE", header if len(header) <= MAX_HEADER_BYTES else _encoded(least)


def _encoded(value: Any) -> str:
    return base64.b64encode(json.dumps(value, separators=(",", ":")).encode()).decode()


def read_receipt(response: Response) -> Receipt | None:
    receipt = _first_header(response, "payment-response", "x-payment-response")
    claimed = str(receipt.get("transaction") or response.headers.get("x-payment-receipt", ""))
    transaction = claimed if re.fullmatch("0x[0-9a-fA-F]{64}", claimed) else ""
    replayed = response.ok and response.headers.get("idempotency-replayed") == "true"
    if not (receipt or transaction or replayed):
        return None
    success = receipt.get("success", not receipt) is True
    denied = response.headers.get("x-payment-settled", "").lower() == "false"
    return Receipt(success and not denied, transaction, str(receipt.get("errorReason") or ""))


def _joined(*parts: object) -> str:
    return " ".join(dict.fromkeys(str(part) for part in parts if part))


def _refusal_codes(response: Response) -> str:
    receipt = read_receipt(response)
    body = _object(response.body, False)
    return _joined(receipt and receipt.reason, read_quote(response).get("error"), body.get("code"), body.get("error"))


def refusal_reason(response: Response) -> str:
    """Why a paid request got a 402, from wherever this seller puts it. The prose is shown, and decides nothing."""
    body = _object(response.body, False)
    return _joined(_refusal_codes(response), body.get("message"), body.get("debug"))


def may_have_run(response: Response) -> bool:
    """Whether a 402 to a paid request came from settlement, rather than from the check before the run."""
    signs = "settle|pending|transaction|simulation|already|replay|nonce(?! does not match)|(?<!ref)used"
    return bool(read_receipt(response) or re.search(signs, _refusal_codes(response), re.IGNORECASE))


def was_turned_away(response: Response) -> bool:
    """Whether a 402 to a paid request is known to come from the check before the run."""
    signs = (
        "insufficient|unfunded|signature|mismatch|no matching|not (match|bind)|invalid_(payload|network|x402)"
        "|scheme|payment_invalid"
    )
    return not may_have_run(response) and bool(re.search(signs, _refusal_codes(response), re.IGNORECASE))


def says_unfunded(response: Response) -> bool:
    return bool(re.search("insufficient|unfunded", _refusal_codes(response), re.IGNORECASE))


def may_blame_clock(response: Response) -> bool:
    """Some sellers call a lapsed authorization unfunded."""
    return bool(re.search("valid_(after|before)|expired|unfunded", _refusal_codes(response), re.IGNORECASE))
