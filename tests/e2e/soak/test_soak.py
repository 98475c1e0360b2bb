"""A few seconds of the soak, so that scripts/soak keeps working."""

import pytest

from tests.e2e.soak.load import Load
from tests.e2e.soak.soak import Pool, Soak
from tests.harness.family_checkpoints import write_family_checkpoint


def test_a_short_soak_has_no_failure_and_would_notice_a_wrong_token(cluster, tiny_model):
    soak = Soak([Pool("tiny", tiny_model, 8192, clients=4, pause_s=0.02)], cluster)
    soak.run(seconds=6, restart_every_s=1.5)
    assert soak.load.failures == []
    assert soak.load.counts["tokens cached"] > 0

    for turns in soak.cases["tiny"]:
        for case in turns:
            token, logprob = case.expected[0][-1]
            case.expected[0][-1] = token, logprob - 1e-6
    soak.load = Load(soak.controller.url)
    soak.run(seconds=2, restart_every_s=60)
    assert soak.load.failures
    assert all("wrong tokens" in failure for failure in soak.load.failures)


@pytest.mark.parametrize("family", ["qwen3_5", "gemma4"])
def test_a_short_soak_of_a_model_with_checkpoints(cluster, trained_model, tmp_path, family):
    model = write_family_checkpoint(tmp_path / "model", family, tokenizer_from=trained_model)
    soak = Soak([Pool(family, model, 36 * 1024, clients=4, pause_s=0.02)], cluster)
    soak.run(seconds=4, restart_every_s=1.5)
    assert soak.load.failures == []
    assert soak.load.counts["tokens cached"] > 0
