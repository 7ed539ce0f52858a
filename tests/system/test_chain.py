"""Pays the official x402 servers, through the official facilitator, on a real EVM. See `make test-extra`."""

import contextlib
import functools
import json
import os
import secrets
import socket
import subprocess
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
from eth_account import Account

from remote_kernel import ProviderError, UnknownOutcomeError
from remote_kernel.practice.chain import TOKEN
from remote_kernel.practice.service import Request
from remote_kernel.providers import sandboxd
from tests.support.helpers import cli, until, value

pytestmark = pytest.mark.chain
EVM, PATH = Path(__file__).parent / "evm", "/v1/execute-command"
SELLERS = ["python", "express", *["express v1"] * (EVM / "node_modules" / "x402-express").exists()]


@contextlib.contextmanager
def serving(app):
    import uvicorn

    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_level="critical"))
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        until(lambda: server.started)
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        server.should_exit = server.force_exit = True
        thread.join()


@contextlib.contextmanager
def running(*command):
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=EVM) as process:
        try:
            yield process
        finally:
            process.kill()


def word(number):
    return f"{int(number, 16) if isinstance(number, str) else number:064x}"


class Node:
    def __init__(self, url):
        self.url, self.gas_payer = url, Account.create()

    def __call__(self, method, *parameters):
        answer = httpx.post(
            self.url, json={"jsonrpc": "2.0", "id": 1, "method": method, "params": parameters}, trust_env=False
        ).json()
        return answer["result"]

    def balance(self, address):
        return int(self("eth_call", {"to": TOKEN, "data": "0x70a08231" + word(address)}, "latest"), 16)

    def mint(self, address, amount):
        data = "0x40c10f19" + word(address) + word(amount)
        self("eth_sendTransaction", {"from": self("eth_accounts")[0], "to": TOKEN, "data": data})
        until(lambda: self.balance(address) == amount)


@pytest.fixture
def node():
    import vyper

    (anvil,) = EVM.glob("node_modules/@foundry-rs/anvil-*/bin/anvil")
    anvil.chmod(0o755)
    with running(anvil, "--host", "127.0.0.1", "--port", "0", "--chain-id", "8453", "--accounts", "1") as process:
        address = next(line for line in process.stdout if line.startswith("Listening on")).split()[-1]
        threading.Thread(target=process.stdout.read, daemon=True).start()
        node = Node(f"http://{address}")
        node(
            "anvil_setCode",
            TOKEN,
            vyper.compile_code((EVM / "token.vy").read_text(), output_formats=["bytecode_runtime"])["bytecode_runtime"],
        )
        node("anvil_setBalance", node.gas_payer.address, hex(10**20))
        yield node


def facilitator_app(node):
    from fastapi import FastAPI
    from x402 import x402FacilitatorSync
    from x402.mechanisms.evm import FacilitatorWeb3Signer
    from x402.mechanisms.evm.exact.register import register_exact_evm_facilitator
    from x402.schemas.helpers import parse_payment_payload, parse_payment_requirements

    app, facilitator = FastAPI(), x402FacilitatorSync()
    signer = FacilitatorWeb3Signer(node.gas_payer.key.hex(), node.url, confirmation_timeout_seconds=1)
    register_exact_evm_facilitator(facilitator, signer, "eip155:8453")

    @app.get("/supported")
    def supported():
        return facilitator.get_supported().model_dump(by_alias=True, exclude_none=True)

    @app.post("/{action}")
    def act(action: str, body: dict):
        payload = parse_payment_payload(body["paymentPayload"])
        requirements = parse_payment_requirements(payload.x402_version, body["paymentRequirements"])
        return getattr(facilitator, action)(payload, requirements).model_dump(by_alias=True, exclude_none=True)

    return app


def back_end_app(practice, behaviour):
    """Practice Sandboxd's work, without its paywall."""
    import fastapi

    app = fastapi.FastAPI()

    @app.post(PATH)
    async def execute(request: fastapi.Request):
        import asyncio

        behaviour.runs += 1
        reply = await asyncio.to_thread(
            practice.services["sandboxd"].accept(Request(PATH, {}, await request.body()))[1]
        )
        await asyncio.sleep(behaviour.delay)
        return fastapi.responses.JSONResponse(reply.body, behaviour.status)

    return app


def behind_python_paywall(app, facilitator, payee):
    from x402 import x402ResourceServer
    from x402.http import FacilitatorConfig, HTTPFacilitatorClient, PaymentOption
    from x402.http.middleware.fastapi import PaymentMiddlewareASGI
    from x402.http.types import RouteConfig
    from x402.mechanisms.evm.exact import ExactEvmServerScheme

    server = x402ResourceServer(HTTPFacilitatorClient(FacilitatorConfig(url=facilitator)))
    server.register("eip155:8453", ExactEvmServerScheme())
    option = PaymentOption(scheme="exact", pay_to=payee, price="$0.002", network="eip155:8453")
    app.add_middleware(PaymentMiddlewareASGI, routes={f"POST {PATH}": RouteConfig(accepts=[option])}, server=server)
    return app


@pytest.fixture(params=SELLERS)
def market(request, node, practice, monkeypatch):
    market = SimpleNamespace(runs=0, status=200, delay=0, payee=Account.from_key(secrets.token_bytes(32)).address)
    market.payer = Account.from_key(os.environ["SANDBOX_KERNEL_PRIVATE_KEY"]).address
    node.mint(market.payer, 14_000)
    with contextlib.ExitStack() as stack:
        facilitator, app = stack.enter_context(serving(facilitator_app(node))), back_end_app(practice, market)
        if request.param == "python":
            url = stack.enter_context(serving(behind_python_paywall(app, facilitator, market.payee)))
        else:
            arguments = (
                "1" if "v1" in request.param else "2",
                facilitator,
                stack.enter_context(serving(app)),
                market.payee,
            )
            url = f"http://127.0.0.1:{int(stack.enter_context(running('node', 'seller.mjs', *arguments)).stdout.readline())}"
        monkeypatch.setenv("SANDBOX_KERNEL_SANDBOXD_URL", url)
        monkeypatch.setenv("SANDBOX_KERNEL_RPC_URL", node.url)
        yield market


def test_balances_move_by_exactly_what_the_ledger_says(market, node, sandbox, monkeypatch):
    box = sandbox()
    assert value(box, "x = 6", "x * 7") == "42"

    for market.status in (400, 500, 307):  # only the redirect is charged for
        with pytest.raises(ProviderError):
            box.run("x = 0")
    market.status = 200

    with monkeypatch.context() as patch:  # the client gives up, and the seller settles all the same
        patch.setattr(sandboxd, "Call", functools.partial(sandboxd.Call, patience=0))
        market.delay = 1.5
        with pytest.raises(UnknownOutcomeError):
            box.run("1", raw=True, timeout=1)
        until(lambda: node.balance(market.payee) == 8_000)
        market.delay = 0

    node("evm_setAutomine", False)  # the block comes after the facilitator has given up
    with pytest.raises(UnknownOutcomeError, match="402"):
        box.run("x = 0")
    node("evm_mine")
    node("evm_setAutomine", True)

    assert value(box, "x", "x") == "6"
    with pytest.raises(ProviderError):  # the wallet is empty now
        box.run("x")
    assert market.runs == 9

    def statuses(later=0):
        ledger = json.loads(cli("spend", "--json", later=later).stdout)
        settled = [entry for entry in ledger if entry["status"] == "settled"]
        assert (
            sum(entry["amount"] for entry in settled)
            == node.balance(market.payee)
            == 14_000 - node.balance(market.payer)
        )
        assert all(node("eth_getTransactionReceipt", entry["transaction"])["status"] == "0x1" for entry in settled)
        return [entry["status"] for entry in ledger]

    assert statuses() == ["settled"] * 2 + ["unknown"] * 2 + ["settled"] * 5 + ["unknown"]
    node("evm_mine", int(time.time()) + 700)
    assert statuses(later=700) == ["settled"] * 2 + ["unspent"] * 2 + ["settled"] * 5 + ["unspent"]
