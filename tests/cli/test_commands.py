"""Tests of the client commands, against a real server."""

import io
import json
import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress

import polars as pl
import pytest
from click.testing import CliRunner

from service.cli import main
from tests.support.client import assert_success, make_unique_name
from tests.support.servers import ADMIN_KEY, LOGITD_COMMAND, find_free_port, wait_until
from tests.support.tables import (
    ENDLESS_JOB_OPTIONS,
    ROOT,
    build_columns,
    make_mixed_table,
    make_numeric_data,
)

CHURN_PATH = ROOT / "examples" / "churn.csv"
ROW_ARGUMENTS = ["months=3", "monthly_fee=80", "contract=monthly", "support_calls="]


@pytest.fixture(autouse=True)
def _client_environment(server, monkeypatch, tmp_path):
    """Point the command at the shared server, and run it in a temporary directory."""
    monkeypatch.setenv("LOGITD_URL", server.url)
    monkeypatch.setenv("LOGITD_KEY", ADMIN_KEY)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def churn_model(api):
    """Return the name of a model trained on the churn example."""
    return api.train_model(CHURN_PATH, "churned")["name"]


def run_cli(*arguments, exit_code=0, stdin=None, **environment):
    """Run the command in this process, assert its `exit_code`, and return the result."""
    result = CliRunner().invoke(
        main, list(map(str, arguments)), stdin, environment, catch_exceptions=False
    )
    assert result.exit_code == exit_code, result.output
    return result


def run_cli_json(*arguments, **options):
    """Run the command with --json, and return its parsed output."""
    return json.loads(run_cli(*arguments, "--json", **options).stdout)


def run_on_terminal(*arguments):
    """Run the command on a pseudo-terminal, and return its stdout and stderr."""
    master_fd, slave_fd = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "120"}
    command, output = [*LOGITD_COMMAND, *map(str, arguments)], b""
    with subprocess.Popen(command, stdout=slave_fd, stderr=slave_fd, env=environment):
        os.close(slave_fd)
        # On Linux, reading a closed pseudo-terminal raises EIO instead of returning EOF.
        with io.FileIO(master_fd) as terminal, suppress(OSError):
            while chunk := terminal.read(2**16):
                output += chunk
    return output.decode()


def run_last_line(stdout):
    """Run the curl command in the last line of `stdout`, and return its JSON response."""
    command = stdout.splitlines()[-1]
    return json.loads(subprocess.check_output(["sh", "-c", command], stderr=subprocess.DEVNULL))


def test_train_prints_report_and_working_curl_command(api):
    name = make_unique_name()
    stdout = run_cli("train", CHURN_PATH, "--target", "churned", "--model", name).stdout
    model = assert_success(api.get(f"/models/{name}"))
    assert f"{model['metrics']['validation']['auc']:.4f}" in stdout
    # `months` has one of the smallest coefficients, but the largest standard deviation.
    top_term = stdout.partition("coefficient\n")[2].split()[:2]
    assert top_term == ["months", f"{model['theta'][0]['coefficients']['months']:.4f}"]
    assert ADMIN_KEY not in stdout
    assert run_last_line(stdout)["model"] == name


def test_train_forwards_options_and_reads_stdin():
    table = pl.DataFrame(build_columns(*make_numeric_data(class_count=3))).write_csv(
        include_header=False
    )
    options = ["--read", "columns=a,b,c,y", "--features", "b,a", "--lambda", "[0.5]"]
    options += ["--set", "multiclass=softmax", "--set", 'validation={"folds": 2}', "--json"]
    command = [
        *LOGITD_COMMAND,
        "train",
        "-",
        "--target",
        "y",
        "--model",
        make_unique_name(),
        *options,
    ]
    model = json.loads(subprocess.check_output(command, input=table, text=True))
    expected = {"features": ["b", "a"], "lambda": 0.5, "multiclass": "softmax"}
    assert model["options"].items() >= (expected | {"validation": {"folds": 2}}).items()
    assert "among 3 classes" in run_cli("models", model["name"]).stdout


def test_names_are_escaped_for_terminal_and_shell(tmp_path):
    names = ["[red]a[/b] :smile:", "$(touch made) `touch made` it's", "\x1b]0;title\x07", "y"]
    pl.DataFrame(dict(zip(names, make_mixed_table().values(), strict=True))).write_parquet(
        "table.parquet"
    )
    name = f"{make_unique_name()}';touch made;'"
    output = run_on_terminal("train", "table.parquet", "--target", "y", "--model", name)
    for expected in ("Uploading", "100%", "cost 0.", names[0], names[1], r"\x1b]0;title\x07"):
        assert expected in output
    assert "\x1b]" not in output
    assert "\x1b]" not in run_on_terminal("export", name, "--format", "sql")
    assert run_last_line(run_cli("models", name).stdout)["model"] == name
    assert not (tmp_path / "made").exists()


def test_rejected_job_deletes_uploaded_dataset(api):
    name = make_unique_name()
    result = run_cli(
        "train", CHURN_PATH, "--target", "churn", "--read", f"name={name}", exit_code=1
    )
    assert "Did you mean 'churned'?" in result.stderr
    assert api.get(f"/datasets/{name}").status_code == 404


def test_failed_job_exits_with_error(api):
    dataset = api.upload_dataset({"x": range(20), "y": [0] * 10 + [1] * 10})
    train_arguments = ["train", "--dataset", dataset, "--target", "y", "--lambda", "0"]
    assert run_cli_json(*train_arguments, exit_code=1)["code"] == "separation"
    job_id = run_cli(*train_arguments, "--no-wait").stdout.strip()
    assert run_cli_json("jobs", job_id, "--wait", exit_code=1)["job"]["status"] == "failed"
    assert job_id in run_cli("jobs", "--status", "failed").stdout
    assert "separat" in run_cli("jobs", job_id).stdout
    assert run_cli_json("jobs", job_id, "--delete") == {"id": job_id, "deleted": True}
    assert run_cli_json("jobs", job_id, exit_code=1)["code"] == "job_not_found"


def test_job_is_canceled_by_id_or_by_interrupt(api):
    job = assert_success(api.submit_job(make_mixed_table(), **ENDLESS_JOB_OPTIONS))
    assert run_cli_json("jobs", job["id"], "--cancel")["status"] == "cancelled"
    run_cli("jobs", job["id"], "--wait", exit_code=1)

    set_options = [
        f"--set={name}={value}" for name, value in ENDLESS_JOB_OPTIONS.items() if name != "wait"
    ]
    command = [*LOGITD_COMMAND, "train", "--dataset", job["dataset"], "--target", "y", *set_options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        job = {"id": process.stderr.readline().split()[-1].rstrip(".")}
        wait_until(lambda: api.get_job(job)["status"] == "running")
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
    assert api.get_job(job)["status"] == "cancelled"


def test_predict_scores_single_row(api, churn_model):
    expected = assert_success(
        api.post_predict(churn_model, [[3, 80, "monthly", None]], explain=True, threshold=0.9)
    )
    assert (
        run_cli_json("predict", churn_model, *ROW_ARGUMENTS, "--explain", "--threshold", 0.9)
        == expected
    )
    stdout = run_cli("predict", churn_model, *ROW_ARGUMENTS, "--explain").stdout
    assert stdout.startswith("yes\n")
    assert f"{expected['predictions'][0]['probability']:.4f}" in stdout
    assert "'contract'" in run_cli("predict", churn_model, *ROW_ARGUMENTS[:2], exit_code=1).stderr


def test_predict_scores_file(churn_model, tmp_path):
    expected = [
        prediction["probability"]
        for prediction in run_cli_json("predict", churn_model, CHURN_PATH)["predictions"]
    ]
    scores = pl.read_csv(
        io.StringIO(run_cli("predict", churn_model, CHURN_PATH, "--keep", "months").stdout)
    )
    assert (scores.columns[0], scores["probability"].to_list()) == ("months", expected)
    run_cli("predict", churn_model, CHURN_PATH, "-o", "scores.parquet")
    run_cli("predict", "no-such-model", CHURN_PATH, "-o", "scores.parquet", exit_code=1)
    assert pl.read_parquet("scores.parquet")["probability"].to_list() == expected
    (tmp_path / "a=b.csv").write_text(CHURN_PATH.read_text().replace(",monthly,", ",weekly,"))
    assert "'weekly'" in run_cli("predict", churn_model, "a=b.csv").stderr


def test_promote_and_rollback_change_live_version(api):
    name = api.create_model([0, 1, 1])
    api.create_model([1, 1, 1], name=name, promote="never")
    run_cli("promote", name, 2, "--alias", "staging")
    assert (
        run_cli_json("promote", f"{name}@staging", "--from", 2, exit_code=1)["code"]
        == "alias_moved"
    )
    assert (
        run_cli("promote", f"{name}@staging").stdout
        == f"{name}@live is version 2 (previously 1).\n"
    )
    assert run_cli_json("rollback", name, "--from", 2)["version"] == 1
    run_cli("rollback", name, exit_code=1)
    assert "live=1, staging=2" in run_cli("models", "--limit", 1).stdout
    assert "staging" in run_cli("models", name, "--versions").stdout
    assert "rolled_back" in run_cli("models", name, "--promotions").stdout
    assert run_last_line(run_cli("models", f"{name}:2").stdout)["version"] == 2


@pytest.mark.parametrize("export_format", ["json", "onnx", "sql"])
def test_export_saves_response_unchanged(api, churn_model, tmp_path, export_format):
    expected = api.get(f"/models/{churn_model}/export", params={"format": export_format}).content
    assert run_cli_json("export", churn_model, "-o", f"model.{export_format}")["bytes"] == len(
        expected
    )
    assert (tmp_path / f"model.{export_format}").read_bytes() == expected
    assert run_cli("export", churn_model, "--format", export_format).stdout_bytes == expected


def test_key_can_be_created_used_and_revoked(churn_model):
    name = make_unique_name()
    secret = run_cli("keys", "create", name).stdout.strip()
    run_cli("predict", churn_model, *ROW_ARGUMENTS, LOGITD_KEY=secret)
    assert run_cli_json("models", exit_code=1, LOGITD_KEY=secret)["status"] == 403
    (key,) = [item for item in run_cli_json("keys")["items"] if item["name"] == name]
    run_cli("keys", "revoke", key["id"])
    assert (
        "LOGITD_KEY"
        in run_cli("predict", churn_model, *ROW_ARGUMENTS, exit_code=1, LOGITD_KEY=secret).stderr
    )


def test_unreachable_server_error_suggests_serve():
    url = f"127.0.0.1:{find_free_port()}"
    result = run_cli("models", "--json", "--url", f"http://me:secret@{url}", exit_code=3)
    assert json.loads(result.stdout)["code"] == "no_server"
    assert f"http://{url}" in result.stderr
    assert "`logitd serve`" in result.stderr
    assert "secret" not in result.output


@pytest.mark.parametrize(
    ("arguments", "fragment"),
    [
        (["train", "--target", "y"], "FILE or --dataset"),
        (["train", CHURN_PATH, "--target", "y", "--set", "firth"], "NAME=VALUE"),
        (["predict", "churn", "absent.csv"], "absent.csv"),
        (["predict", "churn", "x=\udcff"], "UTF-8"),
        (["promote", "churn"], "NAME:VERSION"),
        (["models", "--versions"], "Specify MODEL"),
        (["jobs", "--wait"], "ID"),
        (["jobs", "--url", "ftp://127.0.0.1"], "http://HOST:PORT"),
        (["export", "churn", "--format", "onnx", "--json"], "--output"),
    ],
)
def test_usage_error_names_its_cause(arguments, fragment):
    assert fragment in run_cli(*arguments, exit_code=2).stderr


def test_help_imports_no_heavy_library():
    command = [sys.executable, "-X", "importtime", *LOGITD_COMMAND[1:], "--help"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    imported_modules = {line.rpartition("|")[2].strip() for line in lines}
    assert imported_modules & {"click", "httpx", "rich", "numpy", "sqlalchemy", "flask"} == {
        "click"
    }


def test_require_live_fails_when_retrained_version_is_not_promoted(api, tmp_path):
    name = api.train_model(make_mixed_table(), threshold=0.25)["name"]
    table = pl.DataFrame(make_mixed_table(seed=1))
    table.write_csv(tmp_path / "good.csv")
    table.with_columns(pl.col("age") * 12).write_csv(tmp_path / "bad.csv")
    version = run_cli_json("train", "good.csv", "--base", name, "--require-live")
    assert (version["name"], version["aliases"], version["threshold"]) == (name, ["live"], 0.25)
    rejected = run_cli("train", "bad.csv", "--base", name, "--require-live", exit_code=1)
    assert "'age' has mean" in rejected.stderr

    stdout = run_cli(
        "compare", f"{name}:3", name, "--dataset", version["options"]["dataset"]
    ).stdout
    assert all(
        fragment in stdout for fragment in ("FAILED input_shift", "passed classes", "label changes")
    )
    assert "fails the input_shift check" in run_cli("promote", f"{name}:3").stderr
    assert "--target" in run_cli("train", "good.csv", exit_code=2).stderr
