"""Reading and writing verl's TransferQueue, which holds a row of ragged tensors for each response."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
import torch
import transfer_queue as tq
from tensordict import TensorDict
from torch import Tensor
from transfer_queue import KVBatchMeta

from ade.engine.verl.wire import EPISODE_FIELD, Floats, Response, Siblings

PARTITION = "train"


def read_groups(batch: KVBatchMeta) -> list[tuple[list[str], Siblings]]:
    """Each group with its rows' keys, in the order in which it was asked for. Rows arrive as they finish."""
    fields = [
        "uid",
        "session_id",
        "extra_info",
        "extra_fields",
        "prompts",
        "responses",
        "rollout_log_probs",
        "response_mask",
    ]
    data = tq.kv_batch_get(keys=batch.keys, partition_id=PARTITION, select_fields=fields)
    uids, sessions, asked, extras = (list(data[field]) for field in fields[:4])
    prompts, tokens, logprobs, masks = (data[field].unbind() for field in fields[4:])
    members = defaultdict(list)
    for row in sorted(range(len(batch)), key=lambda row: (asked[row]["index"], sessions[row])):
        members[uids[row]].append(row)
    return [
        (
            [batch.keys[row] for row in rows],
            Siblings(
                problem_id=asked[rows[0]]["problem_id"],
                prompt=tuple(prompts[rows[0]].tolist()),
                responses=[
                    Response(
                        tuple(tokens[row].tolist()),
                        logprobs[row].numpy(),
                        masks[row].numpy() > 0,
                        extras[row].get(EPISODE_FIELD),
                    )
                    for row in rows
                ],
            ),
        )
        for rows in members.values()
    ]


def read_rows(keys: Sequence[str], field: str, partition: str = PARTITION) -> Sequence[Tensor]:
    if not keys:
        return []
    return list(tq.kv_batch_get(keys=list(keys), partition_id=partition, select_fields=[field])[field].unbind())


def read_table(keys: Sequence[str], field: str) -> Floats:
    rows = [row.float() for row in read_rows(keys, field)]
    return torch.nn.utils.rnn.pad_sequence(rows, batch_first=True).numpy() if rows else np.zeros((0, 0), np.float32)


def write_rows(keys: Sequence[str], fields: Mapping[str, Sequence[Tensor]], partition: str = PARTITION) -> KVBatchMeta:
    """Returns the batch as verl's workers must be given it in order to see these fields."""
    ragged = {name: torch.nested.as_nested_tensor(list(rows), layout=torch.jagged) for name, rows in fields.items()}
    return tq.kv_batch_put(keys=list(keys), partition_id=partition, fields=TensorDict(ragged, batch_size=len(keys)))
