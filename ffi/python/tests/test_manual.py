"""The further examples of docs/python.md. `run` starts the first, which needs a launcher."""

import re
from pathlib import Path

import pytest

PAGE = Path(__file__).parents[3] / "docs/python.md"


@pytest.mark.parametrize("heading", ["Connections", "Nodes and one-sided transfers"])
def test_the_example_under_a_heading_works(heading):
    example = re.search(rf"^## {heading}\n\n```python\n(.*?)^```", PAGE.read_text(), re.MULTILINE | re.DOTALL)
    assert "assert" in example[1]
    exec(example[1], {})
