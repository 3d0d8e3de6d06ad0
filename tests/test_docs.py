import re
from pathlib import Path

import pytest

EXAMPLES = re.findall(
    r"```python\n(.*?)```", (Path(__file__).parents[1] / "docs/ops.md").read_text("utf-8"), re.S
)


@pytest.mark.parametrize("example", EXAMPLES, ids=range(len(EXAMPLES)))
@pytest.mark.filterwarnings("error:.*can't fuse")
def test_the_ops_examples_run_fused(example):
    names = {}
    exec(example, names)
    assert names["loss"].isfinite()
