import json
from pathlib import Path

import numpy as np
import pytest

from labtide import InvalidInput
from labtide_workers.training.examples import read_examples, reward
from labtide_workers.training.simulations import simulation


def test_the_reward_ranks_good_advice_over_poor_advice_over_an_invalid_reply():
    rewards = []
    for seed in range(30):
        case = simulation(seed)
        worst = json.dumps({"regions": [{"where": case.results[-1].parameters, "confidence": 1}]})
        rewards.append([reward(reply, "", seed) for reply in (case.rule_based_reply(), worst, "Try harder.")])
    good, poor, invalid = np.mean(rewards, axis=0)
    assert 1 >= good > 0.8 > 0.6 > poor > 1 / 3 > invalid == 0


def test_advice_that_rules_nothing_out_has_the_quality_of_chance():
    name, parameter = next(iter(simulation(0).campaign.parameters.items()))
    everywhere = json.dumps({"regions": [{"where": {name: {"range": parameter.range}}, "confidence": 1}]})
    assert simulation(0).quality(everywhere) == pytest.approx(0.5, abs=0.1)


def test_questions_and_answers_are_rewarded_by_the_final_answer(data):
    examples = read_examples([data / "gsm8k_train_500.jsonl"])
    assert {reward(e["completion"][0]["content"], e["answer"], e["seed"]) for e in examples} == {1}
    assert [reward(reply, "1200", -1) for reply in ("So\n#### $1,200.00", "#### 120", "1200")] == [1, 1 / 3, 0]


def test_a_bad_line_is_named():
    Path("a.jsonl").write_text('{"question": "1+1?", "answer": 2}\n\n{"question": "2+2?"}\n')
    with pytest.raises(InvalidInput, match=r"a\.jsonl: line 3: expected question and answer"):
        read_examples([Path("a.jsonl")])
