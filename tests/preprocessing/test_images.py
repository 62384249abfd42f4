"""Image features: training from an archive, and prediction from base64."""

import base64

import numpy as np
import pytest

from tests.support.client import assert_problem, assert_success
from tests.support.file_writers import make_image, make_image_zip
from tests.support.tables import get_reference_path


def build_image_row(image):
    return {"image": base64.b64encode(image).decode()}


def make_tinted_pixels(random, color):
    """Return a noisy red or green image. Both colors have the same luminance."""
    tint = {"red": (200, 60, 60), "green": (60, 131, 60)}[color]
    return random.normal(tint, 10, (random.integers(10, 40), 20, 3)) + random.normal(0, 8)


@pytest.fixture(scope="module")
def color_dataset(api):
    random, labels = np.random.default_rng(0), ["red", "green"] * 40
    images = [make_image(make_tinted_pixels(random, label)) for label in labels]
    return api.upload_dataset(make_image_zip(images, labels))


def test_color_channels_are_used_by_default(api, color_dataset):
    color_model, gray_model = (
        api.train_model(color_dataset, "label", image_size=4, **options)
        for options in ({}, {"image_colour": False})
    )
    assert color_model["features"] == [
        {"name": "image", "type": "image", "size": 4, "colour": True}
    ]
    assert list(color_model["theta"][0]["coefficients"])[2:4] == [
        "image[0,0,blue]",
        "image[0,1,red]",
    ]
    assert len(gray_model["theta"][0]["coefficients"]) == 16
    assert (
        gray_model["metrics"]["validation"]["accuracy"]
        < color_model["metrics"]["validation"]["accuracy"]
        == 1
    )


def test_predict_accepts_base64_and_rejects_invalid_images(api, color_dataset):
    model = api.train_model(color_dataset, "label", image_size=4)
    row = build_image_row(
        jpeg := make_image(make_tinted_pixels(np.random.default_rng(1), "green"), "JPEG")
    )
    encodings = [
        row["image"],
        f"data:image/jpeg;base64,{row['image']}",
        base64.encodebytes(jpeg).decode(),
    ]
    predictions = api.predict(model, [[encoding] for encoding in encodings], explain=True)
    assert [prediction["label"] for prediction in predictions] == ["green"] * 3
    assert list(predictions[0]["contributions"]) == ["image"]
    for invalid_value in (None, 7, "é", "bm90IGFuIGltYWdl", row["image"][:400]):
        response = api.post_predict(model, [row, [invalid_value]])
        assert response.status_code in (415, 422)
        assert response.json()["detail"].startswith("Row 2 of 'image'")


def test_image_column_cannot_be_target_or_retyped(api, color_dataset):
    assert_problem(
        api.submit_job(color_dataset, "image"), 422, "invalid_feature", "is an image column"
    )
    assert_problem(
        api.submit_job(color_dataset, "label", types={"image": "text"}),
        422,
        "invalid_feature",
        "text",
    )
    (row,) = assert_success(api.get(f"/datasets/{color_dataset}/rows?limit=1"))["items"]
    assert base64.b64decode(row["image"]).startswith(b"\x89PNG")


def load_digit_images(name):
    table = np.loadtxt(get_reference_path(name), delimiter=",", dtype=int)
    return [make_image(row.reshape(8, 8) * 255 // 16) for row in table[:, :64]], table[:, 64]


def test_model_classifies_digit_images(api):
    dataset = api.upload_dataset(make_image_zip(*load_digit_images("optdigits.tra")))
    model = api.train_model(dataset, "label")
    images, labels = load_digit_images("optdigits.tes")
    predictions = api.predict(model, [build_image_row(image) for image in images])
    predicted = [prediction["label"] for prediction in predictions]
    assert np.mean(predicted == labels) >= 0.94
    response = api.post(
        f"/models/{model['ref']}/evaluate",
        json={"dataset": api.upload_dataset(make_image_zip(images, labels))},
    )
    assert assert_success(response)["accuracy"] == np.mean(predicted == labels)
