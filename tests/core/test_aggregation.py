"""The aggregation seam: another encoding of the replies takes the place of the plain one, and no method changes."""

import torch

from fedgeom.core.aggregation import PlainAggregation
from fedgeom.core.checkpoint import Checkpoint
from fedgeom.core.engine import Request
from fedgeom.core.record import map_leaves
from fedgeom.core.runner import Runner
from fedgeom.testing.toys import blobs
from fedgeom.testing.tracing import Recorder, Trace, build, run_stages

STUDY = {
    "methods": ["fedavg"],
    "data": {"train": blobs(120, 3)},
    "split": {"sites": 4},
    "train": {"rounds": 3, "fraction": 0.75},
}


class ShiftedSums(PlainAggregation):
    """Each site adds an offset, and the offsets of a cohort cancel, as the masks of a secure sum do."""

    def setup(self, stage, cohort):
        return {"cohort": list(cohort)}

    def encode(self, stage, request, reply):
        cohort = request.aggregation["cohort"]
        offset = 1000 * (2 * cohort.index(request.site) - len(cohort) + 1)
        return {"shifted": map_leaves(lambda leaf: torch.as_tensor(leaf).double() + offset, reply)}

    def add(self, stage, total, site, encoded):
        return super().add(stage, total, site, encoded["shifted"])

    def decode(self, stage, total):
        return map_leaves(torch.Tensor.float, total)


def test_the_coordinator_can_combine_replies_that_it_cannot_read(tmp_path):
    stages, samples = build(STUDY)
    plain = run_stages(stages, samples)
    engine, checkpoint = Recorder(samples, stages, 0, tmp_path, False, ShiftedSums()), Checkpoint(tmp_path)
    shifted = Trace(stages, checkpoint.ledger, engine)
    shifted.state = Runner(stages, list(samples), 0, engine, checkpoint, shifted, 1e9, aggregation=ShiftedSums()).run()

    torch.testing.assert_close(shifted.model, plain.model, check_dtype=False)
    request, response = shifted.messages("train")[0]
    assert len(request.aggregation["cohort"]) == 3
    assert response.reply["shifted"]["share"] == 30 - 2000


def test_a_plain_request_is_transmitted_without_the_field_for_other_aggregations():
    request = Request("north", "train", 0, {}, {"a": 1}, {})
    assert list(request.as_record()) == ["site", "stage", "number", "versions", "message", "handouts"]
    masked = Request("north", "train", 0, {}, {}, {}, {"cohort": ["north"]})
    assert Request(**masked.as_record()) == masked
