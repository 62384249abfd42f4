"""docs/errors.md lists exactly the codes that the source uses."""

import ast
import re
from collections import defaultdict

import pytest

from service import errors
from service.registry.checks import CHECK_CODES
from service.storage.s3_errors import BucketUnavailableError
from tests.support.tables import ROOT

ERROR_CLASSES = {
    error_class.__name__: error_class
    for error_class in (*vars(errors).values(), BucketUnavailableError)
    if isinstance(error_class, type) and issubclass(error_class, errors.ServiceError)
}
# The first two arguments of these functions are a status and a code.
RESPONSE_FUNCTIONS = ("_build_error_response", "_reject_request")
# A job failure is stored in the same format as a warning.
WARNING_CLASSES = ("ApiWarning", "TrainerCrashedError")
# These codes reach their error or warning through a variable.
INDIRECT_ERRORS = {"ambiguous_date": 422, "ambiguous_number": 422}
INDIRECT_WARNINGS = {"redacted", "rows_dropped", "rows_without_label"}


@pytest.fixture(scope="module")
def source_nodes():
    """Return every syntax tree node of the service."""
    trees = (ast.parse(path.read_text()) for path in (ROOT / "service").rglob("*.py"))
    return [node for tree in trees for node in ast.walk(tree)]


def iter_literal_calls(nodes):
    """Yield the function name and the arguments of each call whose first argument is a literal."""
    for node in nodes:
        if isinstance(node, ast.Call):
            arguments = [*node.args, *(keyword.value for keyword in node.keywords)]
            if arguments and isinstance(arguments[0], ast.Constant):
                yield ast.unparse(node.func).rpartition(".")[2], arguments


def read_table(heading):
    """Return the second cell of each row of the table under `heading`, by code."""
    page = (ROOT / "docs" / "errors.md").read_text()
    section = page.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    rows = re.findall(r"(?m)^\| `(\w+)` \| (.*?) \|", section)
    assert len(dict(rows)) == len(rows) > 0
    return dict(rows)


def test_error_table_has_every_code_with_its_statuses(source_nodes):
    expected = defaultdict(set, {code: {status} for code, status in INDIRECT_ERRORS.items()})
    for name, arguments in iter_literal_calls(source_nodes):
        if name in ERROR_CLASSES:
            expected[arguments[0].value].add(ERROR_CLASSES[name].status)
        elif name in RESPONSE_FUNCTIONS:
            expected[arguments[1].value].add(arguments[0].value)
    documented = {
        code: set(map(int, statuses.split(","))) for code, statuses in read_table("Errors").items()
    }
    assert documented == expected


def test_warning_and_job_failure_tables_have_every_code(source_nodes):
    expected = INDIRECT_WARNINGS | {
        arguments[0].value
        for name, arguments in iter_literal_calls(source_nodes)
        if name in WARNING_CLASSES
    }
    assert {*read_table("Warnings"), *read_table("Job failures")} == expected


def test_indirect_codes_are_still_in_source(source_nodes):
    literals = {node.value for node in source_nodes if isinstance(node, ast.Constant)}
    assert {*INDIRECT_ERRORS, *INDIRECT_WARNINGS} <= literals


def test_promotion_check_table_has_every_code():
    assert tuple(read_table("Promotion checks")) == CHECK_CODES
