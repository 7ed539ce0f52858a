"""What real providers and paywalls do, by their sources, and limits that only their refusals show."""

import base64
import hashlib
import json
import random
import subprocess
import sys
from pathlib import Path

import pytest

from remote_kernel import ProviderError, RefusedError, UnknownOutcomeError
from remote_kernel.errors import PaymentError
from remote_kernel.practice.service import Rejected, Reply
from remote_kernel.wire import envelope
from tests.support.helpers import answering, authorizations, change_quote, charged, cli, paid, routes, sent, value


def change_replies(service, change):
    post = service.post
    service.post = lambda request: change(request, reply) if (reply := post(request)).status == 200 else reply


def cut_stdout(service, cut):
    def change(request, reply):
        if "stdout" in reply.body:
            reply.body["stdout"] = cut(reply.body["stdout"])
        return reply

    change_replies(service, change)


def limit_body(service, most):
    accept = service.accept

    def limited(request):
        if len(request.body) > most:
            raise Rejected("request entity too large", 413)
        return accept(request)

    service.accept = limited


def test_every_exec_has_the_whole_minute_so_a_late_start_takes_nothing(box, practice):
    timeouts, practice.blockrun.start_delay = [], 1.5
    change_replies(practice.blockrun, lambda request, reply: timeouts.append(request.json()["timeout"]) or reply)
    assert box.run("echo started", lang="sh", timeout=1).stdout == "started\n"
    assert value(box, "1") == "1" and timeouts == [300, 60, 60]
    slow = box.run("echo early; sleep 30 & sleep 30", lang="sh", timeout=0.5)
    assert (slow.stdout, slow.stderr, slow.error.name) == ("early\n", "", "TimeLimitError")


@pytest.mark.parametrize("code", [-1, 137])
def test_a_command_that_the_container_was_too_late_for_is_sent_again(box, practice, code):
    practice.misbehave("blockrun", None, answering(200, {"stdout": "", "stderr": "", "returncode": code}))
    assert value(box, "6 * 7") == "42" and routes(practice) == ["create", "exec", "exec"]


CUTS = {
    "end": lambda text: text[: 1 << 20],
    "start": lambda text: text[-(1 << 20) :],
    "middle": lambda text: text if len(text) < 1 << 20 else f"{text[:500_000]}\n[truncated]\n{text[-500_000:]}",
}


@pytest.mark.parametrize("cut", CUTS)
def test_a_reply_that_blockrun_cuts_is_read_in_parts(box, practice, cut):
    cut_stdout(practice.blockrun, CUTS[cut])
    value(box, "import random; a = random.Random(0).randbytes(1_500_000)")
    learning = len(paid(practice))
    value(box, "b = a[:1_400_000]")
    assert len(paid(practice)) - learning == 2 and len(practice.blockrun.created) == 1
    box.use("sandboxd")
    assert value(box, "a == random.Random(0).randbytes(1_500_000), len(b)") == "(True, 1400000)"


def test_a_download_that_blockrun_cuts_is_read_in_smaller_parts(box, practice):
    cut_stdout(practice.blockrun, CUTS["end"])
    value(box, "import random; open('model', 'wb').write(random.Random(0).randbytes(6_000_000))")
    box.download("model")
    assert Path("model").read_bytes() == random.Random(0).randbytes(6_000_000)


def test_a_reply_that_blockrun_drops_for_its_size_is_collected_in_parts(box, practice):
    drop = lambda request, reply: Reply(502, {}) if len(reply.body.get("stdout", "")) > 1 << 20 else reply  # noqa: E731
    change_replies(practice.blockrun, drop)
    with pytest.raises(UnknownOutcomeError, match="still running"):
        box.run("import os; a = os.urandom(1_500_000)")
    assert value(box, "b = a[1:]", "len(b)") == "1499999" and len(practice.blockrun.created) == 1


def test_a_one_shot_provider_that_cuts_its_output_is_learnt(sandbox, practice):
    cut_stdout(practice.services["sandboxd"], lambda text: text[:10_000])
    box, cell = sandbox(), "import os; a = os.urandom(20_000)"
    with pytest.raises(ProviderError, match="cuts output at 10 kB.*run it again"):
        box.run(cell)
    assert value(box, cell, "len(a)") == "20000"


def test_a_blockrun_that_sells_only_five_minutes_is_learnt_for_free(box, practice):
    practice.blockrun.longest_lifetime = 300
    result = box.run("import numpy; 1")
    assert result.text == "1" and "each will last 5 min" in result.notices[0] and routes(practice).count("create") == 1
    with pytest.raises(RefusedError, match="lifetime is 5 min.*Nothing was charged"):
        box.run("1", timeout=600)


def test_an_edge_that_refuses_a_full_call_gets_smaller_ones(box, practice):
    limit_body(practice.blockrun, 32_768)
    assert value(box, "x = 6", "x * 7") == "42" and len(practice.blockrun.created) == 1


def test_a_cell_too_large_for_execbox_is_known_not_to_have_run(sandbox, practice):
    limit_body(practice.services["execbox"], 100 << 10)
    box = sandbox("execbox")
    value(box, "import os; big = os.urandom(60_000); small = 1")
    with pytest.raises(RefusedError, match="big 60 kB.*use sandboxd") as caught:
        box.run("len(big)")
    assert "may have run" not in str(caught.value)
    requests = len(practice.log)
    with pytest.raises(RefusedError, match="Nothing was charged"):
        box.run("len(big)")
    assert len(practice.log) == requests and value(box, "eval('small')") == "1"
    box.use("sandboxd")
    assert value(box, "len(big)") == "60000"


def test_a_cell_that_fits_without_its_extras_goes_on_after_a_413(sandbox, practice):
    limit_body(practice.services["execbox"], 100 << 10)
    box = sandbox("execbox")
    value(box, "import os; big = os.urandom(60_000); small = 1")
    assert value(box, "eval('small')") == "1"


def test_an_offer_that_differs_for_each_request_is_no_longer_remembered(sandbox, practice):
    service = practice.services["sandboxd"]
    offer = service.offer
    service.offer = lambda request, price: (
        offer(request, price) | {"extra": {"digest": hashlib.sha256(request.body).hexdigest()}}
    )
    assert value(sandbox(), "x = 1", "x += 1", "x += 1", "x") == "3" and charged(practice) == 8_000
    assert [bool(entry.payment) for entry in practice.log] == [False, True, True, True, False, True, False, True]
    assert len({authorization["nonce"] for authorization in authorizations(practice)}) == 4


def test_the_relay_does_not_trust_one_write(tmp_path):
    """Under gVisor an unbuffered write to a pipe stops at 65,536 bytes."""
    rig = f"""
import io, os, socket, sys, threading
class Short(io.RawIOBase):
    writable = lambda self: True
    write = lambda self, data: os.write(1, data[:65536])
sys.stdout = io.TextIOWrapper(Short(), write_through=True)
os.chdir({str(tmp_path)!r}); listener = socket.socket(socket.AF_UNIX); listener.bind('socket'); listener.listen()
def answer():
    with listener.accept()[0] as connection: connection.recv(99); connection.sendall(b'x' * 300_000)
threading.Thread(target=answer).start()
"""
    program = rig + envelope.asking_program(str(tmp_path), {"verb": "poll", "sequence": 1}, start=False)
    assert len(subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stdout) == 300_000


@pytest.mark.parametrize(("signal", "words"), [("SEGV", "segmentation fault"), ("ABRT", "abort"), ("KILL", "memory")])
def test_judge0_reports_a_signal_as_an_exit_code(sandbox, practice, signal, words):
    replies = []
    change_replies(practice.services["execbox"], lambda request, reply: replies.append(reply.body) or reply)
    result = sandbox("execbox").run(f"kill -{signal} $$", lang="bash")
    assert result.error.name == "KilledError" and words in result.error.value
    assert replies[0][0]["status"]["id"] == 11 and replies[0][0]["exit_code"] > 128


def test_a_description_is_trimmed_to_what_coinbase_takes(sandbox, practice):
    change_quote(
        practice.services["sandboxd"], lambda quote: quote | {"resource": {"url": "/", "description": "é" * 600}}
    )
    assert value(sandbox(), "1") == "1" and sent(practice)["resource"] == {"url": "/", "description": "é" * 250}


def test_blockruns_reason_for_refusing_a_payment_is_shown(box, practice):
    body = {"code": "PAYMENT_UNFUNDED", "message": "Sign a fresh nonce.", "debug": "simulation failed: expired"}
    practice.misbehave("blockrun", answering(402, body))
    with pytest.raises(PaymentError, match="Sign a fresh nonce. simulation failed: expired.*Send USDC.*clock"):
        box.run("1")
    practice.chain.opening_balance = 0
    with pytest.raises(PaymentError, match="PAYMENT_UNFUNDED.*insufficient_funds"):
        box.run("1")


def test_a_paywall_that_binds_the_nonce_to_its_route_is_paid(sandbox, practice):
    extensions = {"mppx": {"info": {"method": "POST", "digest": "é"}, "schema": {"type": "object"}}}
    change_quote(practice.services["sandboxd"], lambda quote: quote | {"extensions": extensions})
    assert value(sandbox(), "1", "2") == "2" and [entry.status for entry in practice.log] == [402, 200] * 2
    payment = sent(practice)
    texts = [
        json.dumps(payment[part], sort_keys=True, separators=(",", ":"), ensure_ascii=False)
        for part in ("accepted", "resource", "extensions")
    ]
    route = "|".join(base64.urlsafe_b64encode(text.encode()).decode().strip("=") for text in texts)
    first, second = (authorization["nonce"] for authorization in authorizations(practice))
    assert first != second == "0x" + hashlib.sha256(route.encode()).hexdigest()


@pytest.mark.parametrize(
    "reason",
    ["payment payload does not bind required route metadata", "authorization nonce does not match route binding"],
)
def test_its_refusal_is_not_an_unknown_outcome(sandbox, practice, reason):
    refuse = lambda s, r: s.challenge(r, s.offer(r, 2_000), f"Payment verification failed: x402 {reason}.")  # noqa: E731
    practice.misbehave("sandboxd", refuse)
    with pytest.raises(PaymentError, match=reason):
        sandbox().run("1")


def test_the_funding_code_is_the_bare_address(stored):
    import io

    import segno

    drawing = io.StringIO()
    segno.make(stored.address, error="l").terminal(drawing, compact=True, border=2)
    assert drawing.getvalue().rstrip("\n") in cli("wallet", "show").stdout


@pytest.mark.slow
def test_doctor_probes_find_what_differs_and_cost_what_they_said(practice):
    cut_stdout(practice.blockrun, CUTS["end"])
    limit_body(practice.services["execbox"], 100 << 10)
    report = cli("doctor", "--paid", stdin="y\nn\ny\ny\n").stdout
    lines = {line.split(": ")[1]: line for line in report.splitlines() if line.startswith("- ")}
    assert "only 1,048,576 came back" in lines["blockrun, longest output"]
    assert "Unix sockets" in lines["blockrun, sandbox"] and "-1" in lines["blockrun, time-out"]
    assert "Sandbox not found" in lines["blockrun, ended sandbox"] and "terminated" in lines["blockrun, ended sandbox"]
    assert lines["execbox, largest request"].startswith("- PROBLEM") and "takes at most" in report
    assert "TimeLimitError" in lines["payweave, time-out"] and "2.9 MB" in lines["payweave, largest request"]
    assert report.count("DIFFERS") <= 2 and charged(practice) <= 31_000 + 6_000 + 40_000 and "sb-" not in report
