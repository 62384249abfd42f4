"""The examples in the README and the docs produce the output that the pages show."""

import json
import re
import shlex
import subprocess
import sys
from decimal import Decimal

import pytest

from tests.support.servers import LOGITD_COMMAND, Server
from tests.support.tables import ROOT

COMMANDS_AND_OUTPUT = re.compile(r"```sh\n(curl [^`]*)```\n\n```(json|text)\n([^`]*)```")


def assert_json_subset(expected, actual):
    """Assert that `actual` contains `expected`, comparing numbers to the digits in `expected`."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_json_subset(value, actual[key])
    elif isinstance(expected, list):
        for item, actual_item in zip(expected, actual[: len(expected) or None], strict=True):
            assert_json_subset(item, actual_item)
    elif isinstance(expected, Decimal):
        assert Decimal(actual).quantize(expected) == expected
    else:
        assert actual == expected


@pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md", "docs/retraining.md"])
def test_curl_examples_return_documented_responses(tmp_path, page):
    text = (ROOT / page).read_text()
    steps = COMMANDS_AND_OUTPUT.findall(text)
    assert len(steps) == text.count("```sh\ncurl") > 0
    with Server(tmp_path) as server:
        for commands, language, expected in steps:
            script = commands.replace("localhost:8000", f"localhost:{server.port}")
            *setup_commands, last_command = re.split(r"\n(?=curl)", script)
            for command in setup_commands:
                run_shell(command.replace("curl", "curl --fail", 1))
            if language == "text":
                assert expected in run_shell(last_command)
            else:
                assert_json_subset(
                    json.loads(expected, parse_float=Decimal), json.loads(run_shell(last_command))
                )
        for command in re.findall(r"```shell\nlogitd (.*)\n```", text):
            assert "is live" in run_shell(
                f"{shlex.join(LOGITD_COMMAND)} {command} --url {server.url}"
            )
        for plot in re.findall(r"`(/models/\S+/plots/\S+)`", text):
            assert server.api.get(plot).is_success, plot


def read_code_block(page, language):
    return re.search(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S)[1]


@pytest.fixture(scope="module")
def churn_server(tmp_path_factory):
    """Yield a server on which the documented `logitd train` has run, and the command's output."""
    command = read_code_block("command-line.md", "console").splitlines()[0].removeprefix("$ logitd")
    with Server(tmp_path_factory.mktemp("churn")) as server:
        yield server, run_shell(f"{shlex.join(LOGITD_COMMAND)} {command} --url {server.url}")


def test_train_command_prints_documented_output(churn_server):
    server, output = churn_server
    expected = read_code_block("command-line.md", "console").replace(":8000", f":{server.port}")
    assert [line.rstrip() for line in output.splitlines()] == expected.splitlines()[1:]


def test_triton_client_example_prints_documented_output(churn_server):
    server, _ = churn_server
    script = read_code_block("inference-protocol.md", "python").replace(":8000", f":{server.port}")
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output == read_code_block("inference-protocol.md", "text")


def run_shell(command):
    return subprocess.check_output(
        ["sh", "-c", command], cwd=ROOT, text=True, stderr=subprocess.DEVNULL
    )


def test_links_point_to_existing_pages_and_headings():
    links = [
        (page, target, heading)
        for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
        for target, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text())
    ]
    assert links
    for page, target, heading in links:
        text = (page.parent / target if target else page).read_text(errors="replace")
        headings = [
            re.sub(r"[^\w -]", "", line).strip().lower().replace(" ", "-")
            for line in re.findall(r"^#+ (.*)", text, re.M)
        ]
        assert heading in ["", *headings], (page.name, target, heading)
