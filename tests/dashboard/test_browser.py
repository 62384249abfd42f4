"""The dashboard in headless Chromium."""

import base64
import io
import json
import os
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote
from zipfile import ZipFile

import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.support.browser import PLAIN_HOST, click_button, sign_in, submit_key
from tests.support.client import assert_success, make_unique_name
from tests.support.servers import ADMIN_KEY, Server
from tests.support.tables import (
    ENDLESS_JOB_OPTIONS,
    ROOT,
    build_columns,
    make_mixed_table,
    make_numeric_data,
)

DROP_FILE = """([name, text]) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([text], name));
    document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
}"""
POST_WITH_COOKIES = 'url => fetch(url, { method: "POST", mode: "no-cors", credentials: "include" })'
LOADS_AS_IMAGE = """src => Object.assign(new Image(), { referrerPolicy: "no-referrer", src })
    .decode().then(() => true, () => false)"""


def run_curl(page):
    """Run the page's curl command in a shell, and return its prediction."""
    command = page.locator("#curl").text_content()
    environment = os.environ | {"LOGITD_KEY": ADMIN_KEY, "no_proxy": "*"}
    process = subprocess.run(command, shell=True, env=environment, capture_output=True, check=True)
    return json.loads(process.stdout)["predictions"][0]


def assert_prediction_displayed(page, prediction):
    expect(page.locator("#label")).to_have_text(str(prediction["label"]))
    for probability in prediction["probabilities"].values():
        expect(page.locator("#probabilities")).to_contain_text(f"{probability:.1%}")


def assert_image_loaded(image):
    image.scroll_into_view_if_needed()
    assert image.evaluate("image => image.decode().then(() => image.naturalWidth)")


def test_new_user_can_upload_train_and_predict(tmp_path, page, console_errors):
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    with Server(tmp_path) as server:
        page.goto(server.url)
        expect(page.get_by_role("heading", level=1)).to_have_text("Start with a table")
        page.evaluate(DROP_FILE, ["churn.csv", (ROOT / "examples" / "churn.csv").read_text()])
        expect(page.locator(".heading")).to_contain_text("1,000 rows · 5 columns")
        expect(page.get_by_label("Column to predict")).to_have_value("churned")
        page.get_by_label("Use monthly_fee").uncheck()
        page.get_by_text("Options").click()
        page.get_by_label("lambda").fill("0.1, 10")
        page.get_by_label("validation", exact=True).select_option("5 folds")
        page.get_by_label("validation.time").fill("months")
        click_button(page, "Train")
        page.get_by_role("link", name="Open the model").click()

        model = assert_success(server.api.get("/models/churn"))
        assert model["options"]["features"] == ["months", "contract", "support_calls"]
        assert [candidate["lambda"] for candidate in model["search"]["candidates"]] == [0.1, 10]
        assert model["options"]["validation"] == {"folds": 5, "time": "months"}
        held_out = model["metrics"]["validation"]
        expect(page.locator("#scores")).to_have_text(f"On {held_out['rows']} held-out rows")
        for accuracy in (held_out["accuracy"], held_out["baseline"]["accuracy"]):
            expect(page.locator(".tiles")).to_contain_text(f"{accuracy:.1%}")
        expect(page.locator(".plot")).to_have_count(9)
        for image in page.locator(".plot img").all():
            assert_image_loaded(image)

        page.get_by_label("contract", exact=True).select_option("monthly")
        page.get_by_label("support_calls", exact=True).fill("")
        page.get_by_label("months", exact=True).fill("3")
        page.keyboard.press("Enter")
        row = {"months": 3, "contract": "monthly", "support_calls": None}
        (prediction,) = server.api.predict("churn", [row], explain=True)
        assert_prediction_displayed(page, prediction)
        contribution = page.locator("#contributions tr", has_text="months")
        expect(contribution).to_contain_text(f"{prediction['contributions']['months']:+.2f}")
        assert run_curl(page)["probability"] == prediction["probability"]
        page.context.grant_permissions(["clipboard-read", "clipboard-write"])
        click_button(page, "Copy")
        expect(page.locator("#copy")).to_have_text("Copied")
        assert page.evaluate("navigator.clipboard.readText()") == page.text_content("#curl")
        with page.expect_download() as download:
            page.get_by_role("link", name="SQL").click()
        assert "support_calls" in download.value.path().read_text()
    assert not console_errors
    assert all(url.removeprefix("blob:").startswith(server.url) for url in requested)


def test_markup_and_shell_syntax_in_names_are_escaped(signed_in_page, server, console_errors):
    page, name = signed_in_page, f"<img src=x onerror=alert(1)> &'\"{make_unique_name()}"
    feature, level = "</label><script>alert(1)</script>", "'; exit 1; $(exit 1) \\ $x^$ <i>"
    table = make_mixed_table(row_count=60)
    table = {feature: table["age"], "__proto__": [level, level, "b"] * 20} | {
        "model": table["income"],
        "<u>y": [f"<u>{label}" for label in table["y"]],
    }
    page.goto(f"{server.url}/ui/datasets/{server.api.upload_dataset(table, name=name)}")
    click_button(page, "Train")
    page.get_by_role("link", name="Open the model").click()
    page.get_by_label(feature, exact=True).fill("50")
    page.get_by_label("model", exact=True).fill("20000")
    click_button(page, "Predict")
    (prediction,) = server.api.predict(name, [[50, level, 20000]])
    assert_prediction_displayed(page, prediction)
    assert run_curl(page) == prediction
    expect(page.locator("#contributions")).to_contain_text(feature)
    assert_image_loaded(page.locator(".plot img").first)
    injected = page.locator("main :is(script, i, u, img:not(.plot img))")
    expect(injected).to_have_count(0)
    for path in ("/", f"/ui/datasets/{quote(name)}", f"/ui/models/{quote(name)}/versions"):
        page.goto(server.url + path)
        expect(page.locator("main")).to_contain_text(name)
        expect(injected).to_have_count(0)
    assert not console_errors


def test_running_job_updates_its_curve_and_can_be_cancelled_and_deleted(
    signed_in_page, server, console_errors
):
    page, table = signed_in_page, build_columns(*make_numeric_data())
    job = assert_success(server.api.submit_job(table, **ENDLESS_JOB_OPTIONS))
    try:
        page.goto(f"{server.url}/ui/jobs/{job['id']}")
        curve = page.locator("#curve polyline")
        expect(curve).not_to_have_attribute("points", curve.get_attribute("points"))
        expect(page.locator("#status")).to_have_text("running")
        click_button(page, "Cancel")
        expect(page.locator("#status")).to_have_text("cancelled")
        assert server.api.get_job(job)["status"] == "cancelled"
        page.once("dialog", lambda dialog: dialog.accept())
        click_button(page, "Delete")
        expect(page).to_have_url(f"{server.url}/ui/jobs")
        assert server.api.get(f"/jobs/{job['id']}").status_code == 404
    finally:
        # The worker is shared with other tests.
        server.api.post(f"/jobs/{job['id']}/cancel")
    assert not console_errors


def test_versions_are_compared_promoted_and_rolled_back(signed_in_page, server, console_errors):
    page, api, name = signed_in_page, server.api, make_unique_name()
    dataset = api.upload_dataset(build_columns(*make_numeric_data()))
    for penalty in (1, 7, 30):
        api.train_model(
            dataset, model=name, lam=penalty, promote="never" if penalty > 1 else "auto"
        )
    page.goto(f"{server.url}/ui/models/{name}/versions")
    page.get_by_label("Compare version 2").uncheck()
    page.get_by_label("Compare version 1").check()
    click_button(page, "Compare selected")
    expect(page.locator("#comparison tr", has_text="lambda").locator("td")).to_have_text(
        ["30", "1"]
    )
    assert_image_loaded(page.locator(".plot img"))

    page.on("dialog", lambda dialog: dialog.accept())
    for button, live in (("Promote version 3", 3), ("Roll back", 1)):
        with page.expect_event("load"):
            click_button(page, button)
        expect(page.locator(".heading")).to_contain_text(f"use version {live}")
        assert assert_success(api.get(f"/models/{name}"))["version"] == live
    assert not console_errors

    # Another client moves the alias while the page is open.
    assert_success(api.put(f"/models/{name}/aliases/live", json={"version": 2}))
    click_button(page, "Promote version 3")
    expect(page.get_by_role("alert")).to_contain_text(
        "points to version 2, but version 1 was expected"
    )
    assert assert_success(api.get(f"/models/{name}"))["version"] == 2


def test_plot_url_follows_controls_and_color_scheme(signed_in_page, server):
    page, model = signed_in_page, server.api.train_model(build_columns(*make_numeric_data()))
    page.emulate_media(color_scheme="dark")
    page.goto(f"{server.url}/ui/models/{model['ref']}")
    plot = page.locator(".plot", has=page.get_by_alt_text("Decision boundary"))
    with page.expect_response("**/decision-boundary.svg?theme=dark&x=x3") as response:
        plot.get_by_label("X axis").select_option("x3")
    assert response.value.ok
    plot.get_by_label("Y axis").select_option("x3")
    expect(plot.get_by_role("alert")).to_contain_text("x and y must differ, but both are 'x3'")


def test_api_error_is_displayed_in_its_form(signed_in_page, server):
    page = signed_in_page
    page.goto(f"{server.url}/ui/datasets")
    file = {"name": f"{make_unique_name()}.csv", "mimeType": "text/csv", "buffer": b""}
    page.get_by_label("Drop a file").set_input_files(file)
    expect(page.get_by_role("alert")).to_contain_text("empty")
    page.get_by_label("Drop a file").set_input_files(file | {"buffer": b"x,y\n1,0\n2,1\n3,0\n"})
    page.get_by_text("Options").click()
    page.get_by_label("lambda").fill("0,5")
    click_button(page, "Train")
    expect(page.get_by_role("alert")).to_contain_text("lambda: Must be a number")


def test_prediction_form_supports_wide_and_image_models(signed_in_page, server, console_errors):
    page, api, archive = signed_in_page, server.api, io.BytesIO()
    wide = api.create_model([1] + [0.5] * 150, [f"x{number}" for number in range(150)])
    page.goto(f"{server.url}/ui/models/{wide}")
    click_button(page, "Predict")
    assert_prediction_displayed(page, api.predict(wide, [[0] * 150])[0])

    with ZipFile(archive, "w") as zip_file:
        for shade in range(0, 240, 20):
            Image.new("L", (4, 4), shade).save(image := io.BytesIO(), "PNG")
            zip_file.writestr(f"{'dark' if shade < 120 else 'pale'}/{shade}.png", image.getvalue())
    model = api.train_model(archive.getvalue(), "label", image_size=2)
    page.goto(f"{server.url}/ui/models/{model['ref']}")
    file = {"name": "pale.png", "mimeType": "image/png", "buffer": image.getvalue()}
    page.locator("#predict input").set_input_files(file)
    click_button(page, "Predict")
    assert_prediction_displayed(
        page, api.predict(model, [[base64.b64encode(file["buffer"]).decode()]])[0]
    )
    assert not console_errors


def test_session_needs_valid_key_and_ends_on_sign_out_or_revocation(page, server):
    url, key = f"{server.url}/ui/models?cursor=9", server.api.create_key("train")
    page.goto(url)
    for invalid_key, reason in (
        ("θ", "unknown"),
        (server.api.create_key("predict")["key"], "scope train"),
    ):
        submit_key(page, invalid_key)
        expect(page.get_by_role("alert")).to_contain_text(reason)
    submit_key(page, key["key"])
    page.wait_for_url(url)
    assert page.evaluate("document.cookie") == ""
    click_button(page, "Sign out")
    expect(page.get_by_label("Key")).to_be_visible()
    assert not page.context.cookies()

    sign_in(
        page,
        f"{server.url}/ui/datasets/{server.api.upload_dataset(make_mixed_table())}",
        key["key"],
    )
    server.api.delete(f"/keys/{key['id']}")
    click_button(page, "Train")
    expect(page.get_by_text("its key has been revoked")).to_be_visible()


@pytest.fixture
def other_site_port(tmp_path):
    """Yield the port of another site on the same host, which SameSite treats as the same site."""
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as site:
        threading.Thread(target=site.serve_forever, args=[0.01]).start()
        yield site.server_port
        site.shutdown()


@pytest.mark.parametrize("host", ["127.0.0.1", PLAIN_HOST])
def test_page_on_another_port_cannot_use_session_cookie(page, server, other_site_port, host):
    api, url = server.api, f"http://{host}:{server.port}"
    api.create_model([0, 2, 2], name=(name := api.create_model([0, 1, 1])))
    sign_in(page, f"{url}/ui/jobs", ADMIN_KEY)
    page.goto(f"http://{host}:{other_site_port}")
    page.evaluate(POST_WITH_COOKIES, f"{url}/models/{name}/rollback")
    assert assert_success(api.get(f"/models/{name}"))["version"] == 2
    assert not page.evaluate(LOADS_AS_IMAGE, f"{url}/models/{name}/plots/coefficients.png")

    # A link from the other origin still works, through a redirect to the sign-in page.
    with page.expect_response(f"{url}/ui/models/{name}") as navigation:
        page.evaluate("url => location.assign(url)", f"{url}/ui/models/{name}")
    assert navigation.value.status == 303
    expect(page.get_by_role("heading", level=1)).to_contain_text(name)
    assert_image_loaded(page.locator(".plot img").first)
