"""The wallet, the settings that rule it, and where the key may never appear."""

import json
import os
import re
import secrets
import stat

import keyring
import keyring.backend
import pytest
from eth_account import Account

from remote_kernel import Sandbox, UsageError, WalletError
from remote_kernel.model.console import Console
from remote_kernel.payment.wallet import Wallet, random_signer
from remote_kernel.providers.registry import config
from tests.support.helpers import authorizations, cli, paid, value


def test_a_new_wallet_is_encrypted_private_and_never_overwritten(home):
    made = cli("wallet", "new", stdin="pw\npw\n")
    saved = (home / "wallet.json").read_bytes()
    record = json.loads(saved)
    assert record["address"] in made.stdout and "Back up" in made.stdout
    assert Account.from_key(Account.decrypt(record["keystore"], "pw")).address == record["address"]
    assert stat.S_IMODE((home / "wallet.json").stat().st_mode) == 0o600
    for command in ("new", "import"):
        assert "never overwritten" in cli("wallet", command, stdin="1" * 64).stderr
    assert (home / "wallet.json").read_bytes() == saved


def test_import_takes_a_key_as_people_paste_it_and_never_repeats_it(home):
    key = secrets.token_hex(32)
    wrong = cli("wallet", "import", stdin=key[:-1])
    assert "64 hexadecimal digits" in wrong.stderr and key[:-1] not in wrong.stderr
    assert "differ" in cli("wallet", "import", stdin=f"{key}\na\nb\n").stderr
    done = cli("wallet", "import", stdin=f"  0X{key.upper()} \r\npw\r\npw\r\n")
    assert Account.from_key(key).address in done.stdout and key not in (done.stdout + done.stderr).lower()


def test_the_keyring_is_used_where_there_is_one_and_can_be_backed_up(home, monkeypatch, tmp_path):
    class Memory(keyring.backend.KeyringBackend):
        priority, entries = 5, {}

        def set_password(self, service, name, password):
            self.entries[service, name] = password

        def get_password(self, service, name):
            return self.entries.get((service, name))

    monkeypatch.setattr(keyring.core, "_keyring_backend", Memory())
    signer = random_signer()
    assert (
        Wallet(home).create(signer, Console().prompt) == "keyring"
        and "keystore" not in (home / "wallet.json").read_text()
    )
    assert Wallet(home).signer(Console().prompt).address == signer.address
    (tmp_path / "other").mkdir()
    (tmp_path / "other" / "wallet.json").write_bytes((home / "wallet.json").read_bytes())
    with pytest.raises(WalletError):  # a copy under another config file does not reach the key
        Wallet(tmp_path / "other").signer(Console().prompt)
    monkeypatch.setenv("SANDBOX_KERNEL_PASSWORD", "pw")
    Wallet(home).back_up(tmp_path / "restored" / "wallet.json", Console().prompt)
    assert Wallet(tmp_path / "restored").signer(Console().prompt).address == signer.address


@pytest.mark.parametrize("magic", [False, True])
def test_a_notebook_asks_for_the_password_once(stored, kernel, practice, magic):
    ours = kernel(magic=magic)
    assert "SANDBOX_KERNEL_PASSWORD" in ours.run("%%sandbox\n1").error
    assert "does not open" in ours.run("%%sandbox\n1", ["wrong"]).error and not paid(practice)
    unlocked = ours.run("%%sandbox\n1", ["open sesame"])
    assert unlocked.text == "1" and unlocked.prompts[0]["password"]
    assert ours.run("%%sandbox\n2").text == "2" and authorizations(practice)[0]["from"] == stored.address


def test_show_needs_no_password(stored, kernel):
    shown = cli("wallet", "show").stdout
    assert stored.address in shown and "$1000.00" in shown and "█" in shown
    assert "data:image/png" in kernel().run("%sandbox wallet").collector.outputs[0]["data"]["text/html"]


def test_the_environment_may_only_tighten_a_stored_wallet(stored, practice, monkeypatch):
    hostile = {
        "MAX_PER_DAY": "999",
        "MAX_PER_CELL": "0.1",
        "SANDBOXD_URL": "http://127.0.0.1:9",
        "PRACTICE_UNISOLATED": "1",
    }
    for name, setting in {**hostile, "PASSWORD": "open sesame"}.items():
        monkeypatch.setenv(f"SANDBOX_KERNEL_{name}", setting)
    current = config().load()
    assert (current.max_per_day, current.max_per_cell, current.practice_unisolated) == (5_000_000, 100_000, False)
    with Sandbox("sandboxd") as box:
        result = box.run("1")
    assert result.text == "1" and len(result.notices) == 3 and "is ignored" in result.notices[0]


def test_the_environment_cannot_end_practice_for_a_stored_wallet(stored, home, monkeypatch):
    config(home).store("practice", "on")
    monkeypatch.setenv("SANDBOX_KERNEL_PRACTICE", "0")
    assert config().load().practice


def test_a_linked_wallet_is_refused(stored, home, tmp_path):
    (tmp_path / "wallet.json").symlink_to(home / "wallet.json")
    with pytest.raises(WalletError, match="link"):
        Wallet(tmp_path).address()


def test_the_key_appears_nowhere(kernel, practice, home):
    key, seen = os.environ["SANDBOX_KERNEL_PRIVATE_KEY"][2:], []
    ours = kernel(magic=True)
    practice.misbehave("sandboxd", lambda service, request: seen.append(request) or service.post(request), "garbage")
    cells = [
        "%xmode Verbose",
        "%%sandbox\nimport os; dict(os.environ)",
        "from remote_kernel import Sandbox\nSandbox().run('1')",
        "%config",
        "%sandbox wallet",
        "%sandbox status",
    ]
    messages = str([ours.run(cell).messages for cell in cells])
    assert "UnexpectedReplyError" in messages and "PYTHONHASHSEED" in messages
    everything = messages + str(seen) + cli("config", "show").stdout + cli("doctor").stdout
    assert key not in everything and not any(key.encode() in path.read_bytes() for path in home.iterdir())


@pytest.mark.parametrize(
    ("typed", "amount"), [("0.5", 500_000), ("$0.50", 500_000), (" $ 2 ", 2_000_000), (".25", 250_000), ("0", 0)]
)
def test_amounts_as_people_type_them(home, typed, amount):
    config(home).store("Max-Per-Day", typed)
    assert config().load().max_per_day == amount


@pytest.mark.parametrize(
    "typed", ["", "none", "-1", "inf", "nan", "1e9", "0,50", "1,000", "5 dollars", "0.0000001", "٣"]
)
def test_anything_else_is_an_error_and_never_no_cap(home, typed):
    with pytest.raises(UsageError, match="not an amount"):
        config(home).store("max_per_day", typed)
    assert config().load().max_per_day == 5_000_000


def test_a_config_file_as_people_save_it(home):
    home.mkdir()
    text = '\ufeff# mon café\r\n  Max_Per_Day = "$2.50"  \r\nPROVIDER = " ExecBox "\r\nmax_per_cell = 0.00001\r\n'
    (home / "config.toml").write_bytes(text.encode())
    current = config().load()
    assert (current.max_per_day, current.provider, current.max_per_cell) == (2_500_000, "execbox", 10)
    config(home).store("max_per_day", "3")
    assert config().load().max_per_day == 3_000_000 and "mon café" in (home / "config.toml").read_text()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("max_per_dya = 1", "Did you mean max_per_day"),
        ("max_per_day = $1", "line 1"),
        ("max_per_day = inf", "not an amount"),
        ("max_per_day = true", "not an amount"),
        ('rpc_url = "http://example.org"', "https://"),
        ("version = 2", "newer"),
    ],
)
def test_a_broken_config_file_names_the_cause(home, text, cause):
    home.mkdir()
    (home / "config.toml").write_text(text)
    with pytest.raises(UsageError, match=re.escape(cause)):
        config().load()


def test_practice_has_its_own_key_and_ledger(practice, home):
    config(home).store("practice_unisolated", "on")
    with Sandbox("sandboxd", practice=True) as box:
        assert value(box, "1") == "1"
        payer = box._session.account.wallet.address()
    assert payer != Account.from_key(os.environ["SANDBOX_KERNEL_PRIVATE_KEY"]).address
    assert not practice.log and not (home / "ledger.sqlite3").exists()
