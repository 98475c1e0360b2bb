import functools

import pytest

from tests.harness.family_checkpoints import write_family_checkpoint
from tests.harness.processes import NO_LOWER_TIERS, SMALL_FOOTPRINT, Server
from tests.harness.two_turns import KINDS, TwoTurns


@pytest.fixture(scope="session")
def record_turns(tmp_path_factory):
    """Returns the TwoTurns of a family and a type of KV, which a server of its own computes."""

    @functools.cache
    def record(family, kv_type="16bit", **settings):
        home = tmp_path_factory.mktemp(family)
        model = write_family_checkpoint(
            home / "model", family, max_position_embeddings=2**17, **settings
        )
        with Server(model, home, *SMALL_FOOTPRINT, *NO_LOWER_TIERS, "--kv-type", kv_type) as cold:
            return TwoTurns.record(family, model, cold)

    return record


@pytest.fixture(params=KINDS)
def turns(request, record_turns):
    return record_turns(request.param)


@pytest.fixture
def start_agent(cluster):
    """Starts an agent that loads a stored prefix whole, however busy the machine is."""

    def start(model, *flags, home=None):
        return cluster.agent(model, "--slo-ttft", "2m", *flags, home=home)

    return start
