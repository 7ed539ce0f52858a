"""Pays from four processes under seeded faults and kills, then checks the ledger against the chain.

    python -m benchmarks.soak [--calls 2000] [--seed 0]

The day cap is set to run out near the end, so that the processes also race for the last of it.
"""

import argparse
import base64
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import defaultdict

from remote_kernel.practice.server import FAULTS
from tests.support import rig

PAYER = """
import itertools, sys
from remote_kernel import CapError, Sandbox, SandboxError
box = Sandbox(sys.argv[1])
for number in itertools.count():
    try:
        box.run(f"echo {sys.argv[2]}-{number}", lang="sh")
    except CapError:
        break
    except SandboxError:
        pass
"""
PROVIDERS = ("sandboxd", "execbox", "sandboxd", "blockrun")


def soak(calls, seed):
    chance, practice, nonces_of = random.Random(seed), rig.start_providers(), defaultdict(set)
    cap = calls * 2_300

    def fault(service, request):
        if b"echo" in request.body:
            nonces_of[request.body].add(service.authorization(request)["nonce"])
        if chance.random() < 0.02:
            service.markup = chance.choice([0.5, 1, 1.5])
        return FAULTS[chance.choice(list(FAULTS))](service, request) if chance.random() < 0.2 else service.post(request)

    for provider in set(PROVIDERS):
        practice.misbehave(provider, *[fault] * calls * 5)
    with tempfile.TemporaryDirectory() as home:
        env = os.environ | rig.environment(practice, home, max_per_session=1000, max_per_day=f"{cap / 1e6:.6f}")
        kills = 0

        def start(index):
            return subprocess.Popen([sys.executable, "-c", PAYER, PROVIDERS[index], f"{index}-{kills}"], env=env)

        payers = [start(index) for index in range(4)]
        next_kill = calls // 20
        try:
            while any(payer.poll() is None for payer in payers):
                time.sleep(0.01)
                if len(nonces_of) >= next_kill:
                    index, kills, next_kill = chance.randrange(4), kills + 1, next_kill + max(25, calls // 40)
                    payers[index].kill()
                    payers[index].wait()
                    payers[index] = start(index)
            crashes = sum(payer.returncode != 0 for payer in payers)
            time.sleep(0.5)
            practice.chain.clock_offset = 700  # every open authorization has lapsed
            later = "import time; now = time.time; time.time = lambda: now() + 700"
            spend = [sys.executable, "-c", f"{later}\nfrom remote_kernel.frontends.cli import main; main()"]
            spend += ["spend", "--json"]
            ledger = json.loads(subprocess.run(spend, env=env, capture_output=True, check=True).stdout)
        finally:
            for payer in payers:
                payer.kill()
            practice.close()
    on_chain = {transfer.nonce: transfer.amount for transfer in practice.chain.transfers.values()}
    sent = {
        json.loads(base64.b64decode(e.payment))["payload"]["authorization"]["nonce"] for e in practice.log if e.payment
    }
    return {
        "calls": len(nonces_of),
        "kills": kills,
        "cap": cap,
        "paid on chain": sum(on_chain.values()),
        "problems": {
            "payers that crashed": crashes,
            "calls with a second nonce": sum(len(nonces) > 1 for nonces in nonces_of.values()),
            "units over the cap": max(0, sum(on_chain.values()) - cap),
            "sent but not in the ledger": len(sent - {entry["nonce"] for entry in ledger}),
            "still unknown": sum(entry["status"] == "unknown" for entry in ledger),
            "differences from the chain": len(
                on_chain.items() ^ {(e["nonce"], e["amount"]) for e in ledger if e["status"] == "settled"}
            ),
        },
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    outcome = soak(**vars(parser.parse_args()))
    print(json.dumps(outcome, indent=1))
    sys.exit(any(outcome["problems"].values()))
