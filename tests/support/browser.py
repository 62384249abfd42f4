"""Playwright actions on the dashboard."""

# A host name for 127.0.0.1 that is not a secure context, so the browser omits Sec-Fetch-Site.
PLAIN_HOST = "logitd.test"


def click_button(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def submit_key(page, key):
    page.get_by_label("Key").fill(key)
    click_button(page, "Sign in")


def sign_in(page, url, key):
    page.goto(url)
    submit_key(page, key)
    page.wait_for_url(url)
