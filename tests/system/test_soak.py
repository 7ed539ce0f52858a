import pytest

from benchmarks import soak


@pytest.mark.slow
def test_a_short_soak_leaves_the_ledger_equal_to_the_chain(home):
    outcome = soak.soak(calls=200, seed=0)
    assert not any(outcome["problems"].values()), outcome
    assert outcome["calls"] > 100 and outcome["kills"] > 2 and outcome["paid on chain"] > outcome["cap"] / 2
