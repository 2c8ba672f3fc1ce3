"""The Python package keeps its names, and every call that a release took."""

import importlib.util
import json
import sys

import pytest

from builds import HERE, assert_only_grew

EXAMPLES = {
    "paramd": "paramd.Variable.push takes ids at position 2",
    "paramd.torch": "paramd.torch.Worker takes mode by name",
}


@pytest.mark.parametrize("module", EXAMPLES)
def test_names_and_signatures_only_grow(install, module):
    if module == "paramd.torch" and not importlib.util.find_spec("torch"):
        pytest.skip("PyTorch is not installed")

    def api_of(parts):
        api = json.loads(parts.output_of(sys.executable, HERE / "python_api.py", module))
        parts.assert_ran(parts.extension)
        return api

    released, now = api_of(install("release")), api_of(install("today"))
    assert_only_grew(set(released["facts"]), set(now["facts"]), EXAMPLES[module])
    newly_needed = [
        f"{function} now needs {argument}"
        for function, arguments in released["needs"].items()
        for argument in now["needs"][function]
        if argument not in arguments
    ]
    assert not newly_needed
