"""Tests of plots over HTTP: formats, errors, caching and the renderer process."""

import io
from pathlib import Path
from xml.etree import ElementTree

import psutil
import pytest
from PIL import Image

from service.plots.cache import list_available_plots
from service.plots.catalog import PLOT_KINDS
from tests.support.client import ApiClient, assert_problem, assert_success
from tests.support.servers import ADMIN_KEY, Server, wait_until
from tests.support.tables import make_numeric_data

RENDERER_PROCESS = "service.plots.renderer_main"
SVG_NAMESPACE = "{http://www.w3.org/2000/svg}"


def get_plot(api, model, file_name, headers=None, **options):
    """Request the plot `file_name` of `model`, and return the response."""
    reference = model if isinstance(model, str) else model["ref"]
    return api.get(f"/models/{reference}/plots/{file_name}", params=options, headers=headers)


def parse_svg_texts(response):
    """Assert that `response` is an SVG, and return the content of its text elements."""
    assert response.status_code == 200, response.text
    assert response.headers["content-type"].startswith("image/svg+xml")
    return [
        element.text
        for element in ElementTree.fromstring(response.content).iter(f"{SVG_NAMESPACE}text")
    ]


def test_available_plots_render_and_others_are_rejected(api, database, searched_model):
    untrained_model = api.create_model([-3, 1, 1])
    assert list_available_plots(database, searched_model["ref"]) == list(PLOT_KINDS)
    assert list_available_plots(database, untrained_model) == ["decision-boundary", "coefficients"]
    for kind in PLOT_KINDS:
        assert any(
            searched_model["ref"] in text
            for text in parse_svg_texts(get_plot(api, searched_model, f"{kind}.svg"))
        )
        if kind not in list_available_plots(database, untrained_model):
            assert_problem(
                get_plot(api, untrained_model, f"{kind}.svg"),
                422,
                "plot_unavailable",
                untrained_model,
                kind,
            )


def test_png_has_background_color_of_theme(any_server, searched_model):
    response = get_plot(any_server.api, searched_model, "roc.png", theme="dark")
    assert response.headers["content-type"] == "image/png"
    assert Image.open(io.BytesIO(response.content)).getpixel((0, 0))[:3] == (0x16, 0x1B, 0x22)


def test_plot_renders_from_either_database(any_database_api):
    name = any_database_api.create_model([-3, 1, 1], classes=["low", "high"])
    assert {"low", "high"} < set(
        parse_svg_texts(get_plot(any_database_api, name, "decision-boundary.svg"))
    )


def test_names_are_escaped_and_truncated(api, server):
    x, y = make_numeric_data(60, 2, class_count=3)
    names = ["<script>", "_$x^$", "東京\x01\ufffe"]
    table = {"<img src=x>": x[:, 0], "long" * 60: x[:, 1], "y": [names[label] for label in y]}
    model, log_offset = api.train_model(table, validation=None), len(server.log)
    for kind in ("decision-boundary", "coefficients", "roc"):
        response = get_plot(api, model, f"{kind}.svg")
        texts = parse_svg_texts(response)
        assert {"<script>", "_$x^$", "東京��"} < set(texts)
        assert "long" * 12 not in "".join(texts)
        assert "<script" not in response.text
        policy = response.headers["content-security-policy"].split("; ")
        assert {"default-src 'none'", "sandbox"} < set(policy)
    assert get_plot(api, model, "confusion.png").status_code == 200
    assert "Glyph" not in server.log[log_offset:]


@pytest.mark.parametrize(
    ("name", "options", "status", "code", "fragment"),
    [
        ("pie.svg", {}, 404, "plot_not_found", "'learning-curve'"),
        ("roc.pdf", {}, 404, "plot_not_found", ".png"),
        ("roc.svg", {"theme": "pink"}, 422, "invalid_request", "dark"),
        ("roc.svg", {"x": "age"}, 422, "invalid_option", "'split'"),
        ("roc.svg", {"class": "maybe"}, 422, "invalid_option", "'yes'"),
        ("decision-boundary.svg", {"x": "height"}, 422, "invalid_option", "'income'"),
        ("decision-boundary.svg", {"x": "age", "y": "AGE"}, 422, "invalid_option", "both"),
        ("decision-boundary.svg", {"iteration": -1}, 422, "invalid_request", "iteration"),
        ("cost-surface.svg", {"y": "plan"}, 422, "invalid_option", "'plan=pro'"),
        ("learning-curve.svg", {"compare": "nobody"}, 404, "model_not_found", "nobody"),
        ("learning-curve.svg", {"compare": ["a"] * 8}, 422, "invalid_request", "At most 7"),
    ],
)
def test_invalid_option_is_rejected_with_detail(
    api, searched_model, name, options, status, code, fragment
):
    assert_problem(get_plot(api, searched_model, name, **options), status, code, fragment)


def test_predict_scope_cannot_read_plots(api, server, searched_model):
    with ApiClient(server.url, api.create_key("predict")["key"]) as client:
        assert get_plot(client, searched_model, "decision-boundary.svg").status_code == 403


def test_etag_is_valid_until_alias_changes(api):
    name = api.create_model([-3, 1, 1])
    conditional_headers = {"If-None-Match": get_plot(api, name, "coefficients.svg").headers["etag"]}
    assert get_plot(api, name, "coefficients.svg", conditional_headers).status_code == 304
    assert (
        get_plot(api, name, "coefficients.svg", conditional_headers, theme="dark").status_code
        == 200
    )
    assert_success(
        api.post("/models", json={"name": name, "features": ["x1", "x2"], "theta": [0, 1, 2]})
    )
    assert f"{name}:2" in parse_svg_texts(
        get_plot(api, name, "coefficients.svg", conditional_headers)
    )


def test_renderer_starts_lazily_restarts_and_exits_with_parent(server, searched_model):
    with Server(server.directory, plain_wsgi=True, admin_key=ADMIN_KEY) as new_server:
        assert not any(RENDERER_PROCESS in line for line in new_server.list_descendants().values())
        first_image = get_plot(new_server.api, searched_model, "roc.svg").content
        renderer = psutil.Process(*new_server.wait_for_pids(RENDERER_PROCESS))
        parent = renderer.parent()
        assert renderer.nice() > parent.nice()
        assert "matplotlib" not in Path(f"/proc/{parent.pid}/maps").read_text()

        renderer.kill()
        assert get_plot(new_server.api, searched_model, "roc.svg").content == first_image
        assert "Search" in parse_svg_texts(get_plot(new_server.api, searched_model, "search.svg"))
        (restarted_pid,) = new_server.wait_for_pids(RENDERER_PROCESS)
        parent.kill()
        wait_until(lambda: restarted_pid not in new_server.list_descendants())
