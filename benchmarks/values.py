"""Values of about a given size, of the kinds that people pass."""

import dataclasses


@dataclasses.dataclass
class Step:
    number: int
    reward: float
    action: str
    done: bool


def _arrays(size):
    import numpy as np

    return [np.full(min(size, 1000) // 4, i, "f4") for i in range(max(size // 1000, 1))]


def _frame(size):
    import numpy as np
    import pandas as pd

    rows = np.arange(max(size // 28, 1))
    label = pd.Categorical.from_codes(rows % 3, ["cat", "dog", "bird"]).astype(str)
    return pd.DataFrame({"id": rows, "score": rows / 7, "label": label})


def _tensor(size):
    import torch

    return torch.ones(size // 4)


KINDS = {
    "string": lambda size: "some text " * (size // 10),
    "nested dict": lambda size: {
        f"key {i}": {"role": "user", "scores": [i, 0.5, None], "meta": {"text": f"line {i}" * 4}}
        for i in range(size // 100)
    },
    "dataclasses": lambda size: [Step(i, i / 7, f"move {i}", False) for i in range(size // 50)],
    "small arrays": _arrays,
    "DataFrame": _frame,
    "torch tensor": _tensor,
}


def make(kind, size):
    return KINDS[kind](size)
